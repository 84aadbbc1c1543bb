from stategrade.cli import progress


def test_a_log_gets_no_line_twice_in_a_row(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    with progress.show_progress_bar("shop") as update:
        for done in (1, 1, 2):
            update("playing tasks", done, 2)

    assert capsys.readouterr().err.splitlines() == ["shop: 1/2, playing tasks", "shop: 2/2, playing tasks"]
