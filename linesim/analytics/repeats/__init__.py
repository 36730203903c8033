"""Detection of periodic defects: equally spaced along the web, at one cross-web position.

Three equally spaced defects form a seed. A seed that predicts further defects is extended in both
directions into a track. The track is accepted as a series if random defects would be very unlikely
to produce an equally good one in the whole run. Each defect is paired with a fixed number of
others, so the cost is linear in the defect count.

All lengths are in meters. A mark is a defect of a series. A cycle is one period of a series, in
which one mark is expected; cycles are numbered along the web.
"""
