"""A PLC that changes the reel: reel_change.py REEL_ID [ORDER_ID [RECIPE [PORT]]].

Start `linesim run --set modbus.enabled=true --set modbus.writable=true` first.
"""

import struct
import sys

from pymodbus.client import ModbusTcpClient

NEXT_REEL_ID, TRIGGER, COMMAND_ERROR = 1400, 1490, 1510  # from `linesim config --points`
TEXT = struct.Struct(">30H")

reel_id, order_id, recipe, port = [*sys.argv[1:], "", "", "", ""][:4]
with ModbusTcpClient("127.0.0.1", port=int(port or 5020)) as plc:
    (trigger,) = plc.read_holding_registers(TRIGGER).registers
    words = [
        word
        for text in (reel_id, order_id, recipe)
        for word in TEXT.unpack(text.encode().ljust(TEXT.size, b"\0"))
    ]
    if plc.write_registers(NEXT_REEL_ID, [*words, trigger % 65_535 + 1]).isError():
        reason = TEXT.pack(*plc.read_holding_registers(COMMAND_ERROR, count=30).registers)
        sys.exit(reason.rstrip(b"\0").decode() or "writing is off; set modbus.writable=true")
