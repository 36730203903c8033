PATTERN = {"slit_widths_mm": "600,500", "trim_mm": 30, "roll_length_m": 8}
OPTIONS = [f"--{name.replace('_', '-')}={value}" for name, value in PATTERN.items()]


def test_api_equals_the_command(api, cli, tmp_path):
    plan = api.get("runs/b/reels/2/winder", params=PATTERN).json()
    assert plan["rolls"] + plan["stops"] == cli.read_records("winder", *OPTIONS, "--out=a.csv")
    assert (len(plan["rolls"]), len(plan["defects"])) == (6, 20)
    assert [(gap["from_m"], gap["to_m"]) for gap in plan["gaps"]] == [(0, 0.5)]
    csv_content = api.get("runs/b/reels/2/winder.csv", params=PATTERN).content
    assert csv_content == (tmp_path / "a.csv").read_bytes()


def test_invalid_requests_name_the_parameter(api):
    for reel, parameters, status_code, message in (
        (1, {}, 422, "slit_widths_mm"),
        (1, PATTERN | {"trim": 5}, 422, "trim"),
        (1, PATTERN | {"roll_length_m": "nan"}, 400, "roll_length_m has the value nan"),
        (1, PATTERN | {"trim_mm": 900}, 400, "1250 mm wide"),
        (0, PATTERN, 404, "no reel 0"),
    ):
        response = api.get(f"runs/b/reels/{reel}/winder.html", params=parameters)
        assert response.status_code == status_code
        assert message in response.json()["detail"]
