"""The stages of a line, in pipeline order, and its connectors."""

STAGES = ("camera", "detector", "descriptor", "classifier", "archive")
CONNECTORS = ("mqtt", "opcua", "modbus")


def get_stage(service: str) -> str:
    """Return the stage of `service`. Every additional worker of a stage is a separate service.

    >>> get_stage("classifier-2")
    'classifier'
    """
    return service.partition("-")[0]
