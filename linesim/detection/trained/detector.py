"""The detector that `train-detector` fits to a material."""

from linesim.config.camera import MAX_VIEW_PX
from linesim.config.inspection import DetectorSettings
from linesim.detection.monitored_detector import MonitoredDetector
from linesim.detection.monitoring.sections import Section
from linesim.detection.trained.features import locate_cells
from linesim.detection.trained.network import CONTEXT_PX, NetworkStream, Weights
from linesim.detection.trained.regions import EXCLUDED_LOGIT, RegionExtractor
from linesim.detection.trained.scan import NetworkScan
from linesim.domain.records import Box, Floats, View
from linesim.kernels.threads import resolve_thread_count


class TrainedDetector(MonitoredDetector):
    # The network needs no background estimate, and learning a short strip's layout would take
    # ten times as long as inspecting it.
    MAX_SMALL_PIECE = Box(0, 0, MAX_VIEW_PX, 512)

    def __init__(self, weights: Weights[Floats], settings: DetectorSettings) -> None:
        super().__init__(settings)
        self._weights = weights
        self._network: NetworkStream | None = None
        self._scan: NetworkScan | None = None

    def _inspect_small_piece(self, piece: Box, view: View) -> bool:
        history, margin_px, self.view = self._history, self._settings.edge_margin_px, view
        left = view.left_px + margin_px if view.left_px else 0
        right = view.right_px - margin_px if view.right_px < piece.width else piece.width
        if left >= right:
            return False
        # Of a black margin, the network needs only the part that is context for the web.
        window = Box.from_edges(left, piece.y, right, piece.bottom).expand(CONTEXT_PX)
        window = window.intersect(piece)
        logits = self._prepare_network(piece.width).evaluate_image(
            history.read_window(window), history.get_exposure(piece.y).bit_depth
        )
        cells = locate_cells(left - window.x, right - window.x)
        logits[:, : cells.start] = logits[:, cells.stop :] = EXCLUDED_LOGIT
        regions = RegionExtractor(history, window, self._settings, lambda _: view.left_px)
        self._add_results(regions.add_logits(logits, piece.bottom, is_final=True), [])
        return True

    def _add_section(self, section: Section) -> None:
        if self._scan:
            self._scan.add_section(section)
        else:
            network = self._prepare_network(section.view.width_px)
            self._scan = NetworkScan(self._history, section, network, self._settings)

    def _inspect_sections(self, flush: bool) -> int:
        if not self._scan:
            return self._monitor.checked_line
        self._add_results(self._scan.inspect_sections(is_final=False), [])
        return self._scan.regions.completed_line

    def _flush_defects(self) -> None:
        if self._scan:
            self._add_results(self._scan.regions.flush_defects(), [])

    def _finish_sections(self) -> None:
        if self._scan:
            self._add_results(self._scan.inspect_sections(is_final=True), [])
        self._scan = None

    def _prepare_network(self, width: int) -> NetworkStream:
        """Reuse the buffers of the last sequence, if it had this width."""
        if not self._network or self._network.width != width:
            self._network = NetworkStream(
                self._weights, width, resolve_thread_count(self._settings.threads)
            )
        return self._network
