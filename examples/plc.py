"""A PLC that consumes marker commands. Start `linesim run --set modbus.enabled=true` first."""

import sys
import time

from pymodbus.client import ModbusTcpClient

QUEUE, ACKNOWLEDGE = 100, 103  # `linesim config --points` lists every register

with ModbusTcpClient("127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 5020) as plc:
    while True:
        registers = plc.read_holding_registers(QUEUE, count=12).registers
        command_number, _queue_length, _rule, _ack, *words = registers
        if not command_number:
            time.sleep(0.005)
            continue
        plc.write_register(ACKNOWLEDGE, command_number)
        cd_mm, length_mm, distance_m = plc.convert_from_registers(words[2:], plc.DATATYPE.FLOAT32)
        print(
            f"mark {length_mm:.0f} mm at {cd_mm:.0f} mm across, in {distance_m:.2f} m", flush=True
        )
