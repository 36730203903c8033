from linesim.reports.charts import Axis, Chart


def test_a_path_has_a_break_at_a_missing_value():
    x_axis, y_axis = Axis.create_linear("s", 4), Axis.create_logarithmic("ms", [1, 100])
    path = Chart(x_axis, y_axis, width=40, height=20).to_svg_path(
        [(0, 1), (1, 10), (2, None), (4, 100)]
    )
    assert path == "M0.0 20.0L10.0 10.0h0M40.0 0.0h0"


def test_axes_without_data_have_a_nonempty_range():
    assert Axis.create_linear("s", 0).normalize_value(1) == 1
    assert Axis.create_logarithmic("ms", []).normalize_value(10) == 1
