"""The status of a stage that the user started, as the supervisor receives it."""

import contextlib

from linesim.runtime.listeners import open_listeners
from linesim.supervisor.processes import Supervisor
from linesim.transport.notifications import Publisher
from linesim.transport.runtime_directory import create_private_directory
from linesim.transport.sockets import Network, SocketSet
from linesim.transport.wire import ResourceUsage, Status
from tests.helpers.builders import find_free_port, load_paper_settings
from tests.helpers.lines import wait_until


def test_a_restart_from_outside_the_line_is_an_unplanned_incident():
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(create_private_directory(None))
        settings = load_paper_settings(
            transport__outside=["detector"],
            transport__port=find_free_port(),
            transport__folder=directory,
        )
        listener = stack.enter_context(open_listeners(settings, "archive")["archive"])
        supervisor = Supervisor(settings, {"archive": listener})
        stack.push(supervisor)  # without entering it, so that it starts no service
        publisher = Publisher(
            stack.enter_context(SocketSet(Network(settings, directory), "detector", print))
        )

        def deliver_usage(usage):
            publisher.publish_notification(Status(service="detector", busy_share=0, usage=usage))
            supervisor.poll_services(0)
            return supervisor.measure_usage("detector") == usage

        assert supervisor.measure_usage("detector") is None
        for index, (instance, incident_count) in enumerate([("a", 0), ("a", 0), ("b", 1)]):
            usage = ResourceUsage(instance=instance, measured_s=index, cpu_s=1, memory_mb=50)
            wait_until(lambda usage=usage: deliver_usage(usage))
            assert len(supervisor.incidents) == incident_count
        (incident,) = supervisor.incidents
        assert (incident.kind, incident.service, incident.planned) == ("crash", "detector", False)
