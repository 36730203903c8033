"""The OPC UA methods and writable tags, through which a client commands the line."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from asyncua import Node, Server, ua
from asyncua.crypto.permission_rules import User
from asyncua.server.address_space import AttributeService, MethodService

from linesim.config.points import INPUTS
from linesim.connectors.commands import MAX_TEXT_LENGTH, CommandExecutor, Outcome
from linesim.connectors.opcua_nodes import create_argument, qualify_name
from linesim.connectors.plc_inputs import PlcInputs
from linesim.timeline.reels import IDENTIFIER_FIELDS

# OPC UA method name: the line command and its arguments.
_METHODS: dict[str, tuple[str, dict[str, type]]] = {
    "start": ("start", {}),
    "stop": ("stop", {}),
    "set_speed": ("speed", {"speed_m_s": float}),
    "change_reel": ("reel", dict.fromkeys(IDENTIFIER_FIELDS, str)),
    "set_grade": ("grade", {"name": str, "level": float, "formation": float}),
}
_STATUS_CODES = {
    Outcome.NONE: ua.StatusCodes.Good,
    Outcome.DONE: ua.StatusCodes.Good,
    Outcome.REFUSED: ua.StatusCodes.BadInvalidArgument,
    Outcome.FAILED: ua.StatusCodes.BadInvalidState,
    Outcome.UNKNOWN: ua.StatusCodes.BadInvalidState,
}
_ACCEPTED_TYPES = {float: (float, int), int: (int, bool), str: (str,)}


async def add_methods(
    server: Server, line_node: Node, node_ids: Mapping[str, ua.NodeId], executor: CommandExecutor
) -> None:
    for method, (action, arguments) in _METHODS.items():
        await line_node.add_method_with_id(
            node_ids[method],
            qualify_name(method),
            _create_handler(executor, action, list(arguments)),
            [create_argument(*argument) for argument in arguments.items()],
            [create_argument("md_m", float)],
        )
    server.iserver.method_service.stop()
    server.iserver.method_service = _ReelMethodService(server, node_ids["change_reel"])


def _create_handler(
    executor: CommandExecutor, action: str, argument_names: list[str]
) -> Callable[..., Awaitable[Any]]:
    async def handle_call(_parent: object, *arguments: ua.Variant) -> Any:
        fields = {  # generic clients send empty text for an argument that is left blank
            name: None if argument.Value == "" else argument.Value
            for name, argument in zip(argument_names, arguments, strict=True)
        }
        result = await asyncio.wrap_future(
            executor.submit_task(lambda: executor.execute_command(action, fields))
        )
        if result.outcome is Outcome.DONE:
            return [ua.Variant(result.md_m, ua.VariantType.Double)]
        return ua.StatusCode(_STATUS_CODES[result.outcome])

    return handle_call


class _ReelMethodService(MethodService):
    """Makes the arguments of `change_reel` optional, which asyncua does not support."""

    def __init__(self, server: Server, method_id: ua.NodeId) -> None:
        super().__init__(server.iserver.aspace)
        self._method_id = method_id

    async def call(self, methods: list[ua.CallMethodRequest]) -> list[ua.CallMethodResult]:
        results = []
        for method in methods:
            given = method.InputArguments or []
            if method.MethodId == self._method_id:
                padding = [ua.Variant()] * (len(IDENTIFIER_FIELDS) - len(given))
                method = replace(method, InputArguments=[*given, *padding])
            (result,) = await super().call([method])
            del result.InputArgumentResults[len(given) :]
            results.append(result)
        return results


class InputWriteService(AttributeService):
    """Passes the input tags of each write request to `inputs` together, and awaits the outcome."""

    def __init__(
        self,
        server: Server,
        node_ids: Mapping[str, ua.NodeId],
        inputs: PlcInputs,
        on_write: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(server.iserver.aspace)
        self._names = {node_ids[name]: name for name in INPUTS}
        self._inputs, self._on_write = inputs, on_write

    async def write(  # type: ignore[override]
        self, params: ua.WriteParameters, user: User
    ) -> list[ua.StatusCode]:
        names = [
            self._names.get(item.NodeId) if item.AttributeId == ua.AttributeIds.Value else None
            for item in params.NodesToWrite
        ]
        items = list(zip(names, params.NodesToWrite, strict=True))
        codes = await self._write_inputs({name: item for name, item in items if name})
        other_items = [item for name, item in items if not name]
        other_statuses = iter(await super().write(ua.WriteParameters(other_items), user))
        return [ua.StatusCode(codes[name]) if name else next(other_statuses) for name in names]

    async def _write_inputs(self, items: Mapping[str, ua.WriteValue]) -> dict[str, int]:
        """Write all or none, so that a trigger never uses the text of an earlier reel."""
        errors = {name: code for name, item in items.items() if (code := _check_item(name, item))}
        if errors or not items:
            return dict.fromkeys(items, ua.StatusCodes.BadOperationAbandoned) | errors
        outcomes = await self._inputs.write_values(
            {name: INPUTS[name].value_type(_get_value(name, item)) for name, item in items.items()}
        )
        await self._on_write()
        return {name: _STATUS_CODES[outcomes.get(name, Outcome.NONE)] for name in items}


def _get_value(name: str, item: ua.WriteValue) -> Any:
    value = item.Value.Value and item.Value.Value.Value
    return "" if value is None and INPUTS[name].value_type is str else value  # a null string


def _check_item(name: str, item: ua.WriteValue) -> int | None:
    """Return the status code for an invalid value. A number may be of any narrower type."""
    value, status = _get_value(name, item), item.Value.StatusCode
    if item.IndexRange or (status is not None and not status.is_good()):
        return ua.StatusCodes.BadWriteNotSupported
    if type(value) not in _ACCEPTED_TYPES[INPUTS[name].value_type]:
        return ua.StatusCodes.BadTypeMismatch
    if isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
        return ua.StatusCodes.BadOutOfRange
    return None
