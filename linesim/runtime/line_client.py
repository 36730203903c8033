"""The client through which a console or connector receives notifications and sends commands."""

import base64
import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

from linesim.config.settings import Settings
from linesim.images.files import encode_png
from linesim.transport.commands import send_command
from linesim.transport.notifications import Subscriber
from linesim.transport.sockets import SocketSet
from linesim.transport.wire import CommandResponse, CommitNotification, Preview, Status
from linesim.util.timing import read_clock

_STATUS_TIMEOUT_S = 2.5  # a service publishes its status each second
_PREVIEW_TIMEOUT_S = 2.0


class LineClient:
    """Call `poll_notifications` on the service's own thread. The other methods are thread-safe."""

    def __init__(
        self, settings: Settings, sockets: SocketSet, wake_on_commit: bool = False
    ) -> None:
        self._service_names = settings.services
        self._internal_names = settings.internal_services
        self._sockets = sockets
        self._subscriber = Subscriber(sockets, self._service_names)
        self._subscriber.set_subscription(Status)
        self._subscriber.set_subscription(CommitNotification, wake_on_commit)
        self.run_id: str | None = None
        """The run that the line is producing, or produced last."""
        self._statuses: dict[str, tuple[float, Status]] = {}  # with the time of receipt
        self._previews = deque[tuple[int, dict[str, Any]]](maxlen=10)
        self._recent_run_ids = deque[str](maxlen=4)
        self._preview_numbers = itertools.count(1)
        self._previews_expire_s = 0.0

    def poll_notifications(self) -> None:
        self._subscriber.set_subscription(Preview, read_clock() < self._previews_expire_s)
        for notification in self._subscriber.receive_notifications():
            if isinstance(notification, Preview):
                self._previews.append((next(self._preview_numbers), _to_record(notification)))
            elif isinstance(notification, Status):
                self._statuses[notification.service] = read_clock(), notification
                self._update_run_id(notification.run, notification.service == "camera")
            else:
                self._update_run_id(notification.run, is_from_camera=False)

    def get_service_health(self) -> list[dict[str, Any]]:
        """Return one record for each service. It is `up` if its last status is recent.

        An external stage is omitted until its first status, since it need not publish any.
        """
        return [
            self._get_health_record(name)
            for name in self._service_names
            if name in self._internal_names or name in self._statuses
        ]

    def get_service_instances(self) -> dict[str, str | None]:
        """Return the latest `Status.instance` of each service that has published a status."""
        return {name: status.instance for name, (_, status) in self._statuses.copy().items()}

    def request_previews(self, after: int) -> list[tuple[int, dict[str, Any]]]:
        """Return the previews numbered above `after`, and keep the detector producing them."""
        if read_clock() > self._previews_expire_s:
            self._previews.clear()
        self._previews_expire_s = read_clock() + _PREVIEW_TIMEOUT_S
        return [(number, record) for number, record in tuple(self._previews) if number > after]

    def send_command(self, action: str, values: Mapping[str, float | str]) -> CommandResponse:
        return send_command(self._sockets, action, values)

    def _get_health_record(self, name: str) -> dict[str, Any]:
        received_s, status = self._statuses.get(name, (0, None))
        if status is None or read_clock() >= received_s + _STATUS_TIMEOUT_S:
            return {"name": name, "up": False, "busy_share": None, "trouble": None}
        return {
            "name": name,
            "up": True,
            "busy_share": status.busy_share,
            "trouble": status.trouble,
        }

    def _update_run_id(self, run_id: str | None, is_from_camera: bool) -> None:
        """Ignore a previous run, which the archive reports after the camera has started another."""
        if run_id and (is_from_camera or run_id not in self._recent_run_ids):
            self.run_id = run_id
            self._recent_run_ids += {run_id} - {*self._recent_run_ids}


def _to_record(preview: Preview) -> dict[str, Any]:
    position = {key: getattr(preview, key) for key in ("run", "first_line", "stride", "view_px")}
    return position | {"png": base64.b64encode(encode_png(preview.pixels)).decode()}
