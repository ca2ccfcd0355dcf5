"""The command gives what the estimator gives, however the file is spelt."""

import csv
import io
import subprocess
import sys

import ngrc
import numpy as np
import pandas as pd
import polars as pl
import pytest
from ngrc._cli import main
from numpy.testing import assert_allclose

FIXED = ["--k", "2", "--s", "1", "--p", "1", "--alpha", "1e-3"]
RANDOM = np.random.default_rng(0)
X = (np.sin(np.arange(60)[:, None] / [3, 5]) * [10, 900] + [0, 2000] + RANDOM.standard_normal((60, 2))).round(2)
FRAME = pd.DataFrame(X, pd.date_range("2024-01-01", periods=60, name="date"), ["a", "b"])
CLEAN = FRAME.to_csv(lineterminator="\n")


def plain():
    return ngrc.NGRC(2, 1, 1, 1e-3)


def text(frame=FRAME, **options):
    return frame.to_csv(lineterminator="\n", **options)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert (status != 0, err.count("\n"), bool(out) and fails) == (fails, fails, False), err
        return err if fails else out

    return run


@pytest.fixture
def forecast(run, tmp_path):
    def forecast(content, *options, fails=False):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return run("forecast", "in.csv", "--horizon", "3", *FIXED, *options, fails=fails)

    return forecast


def table(out):
    return pd.read_csv(io.StringIO(out))


SAME = {
    "clean": [CLEAN],
    "tabs": [text(sep="\t")],
    "semicolons and decimal commas": [text(sep=";", decimal=",")],
    "quoted decimal commas": [text(decimal=",")],
    "thousands": [text(FRAME.map("{:,.2f}".format))],
    "spaces": [CLEAN.replace(",", " , ")],
    "parted by spaces": [text(sep=" "), "--separator", " "],
    "titles": ["Sales, 2024\nExported 2024-03-01\n\n" + CLEAN],
    "padded titles": ["2024 report,,\n,,\n" + CLEAN],
    "units": [CLEAN.replace("a,b\n", "a,b\nday,m,kg\n"), "--time", "date"],
    "note": [CLEAN + "\nSource: a survey\n"],
    "blank rows": [CLEAN.replace("\n2024-01-09", "\n\n,,\n2024-01-09") + ",,\n\n"],
    "utf-8 mark": [CLEAN.encode("utf-8-sig")],
    "utf-16 mark": [text(sep="\t").encode("utf-16")],
    "legacy": [("Année\n" + CLEAN).encode("cp1252"), "--encoding", "windows-1252"],
    "mixed line ends": [CLEAN.replace("\n", "\r\n", 9)],
    "trailing separators": [CLEAN.replace("\n", ",\n")],
    "newest first": [text(FRAME[::-1])],
    "a row counter": [text(FRAME.reset_index())],
    "a text column": [text(FRAME.assign(city="Oslo")), "--columns", "a,b"],
    "short years": [text(date_format="%d/%m/%y"), "--date-format", "%d/%m/%y"],
    **{
        spelling: [text(date_format=spelling)]
        for spelling in (
            *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d-%b-%Y", "%B %d, %Y", "%a, %d %b %Y"],
            *["%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S.%f", "%m/%d/%Y %I:%M %p"],
        )
    },
}


@pytest.mark.parametrize("case", SAME.values(), ids=SAME)
def test_a_spelling_gives_the_same_forecast(forecast, case):
    ahead = table(forecast(*case))
    assert list(ahead) == ["date", "a", "b"] and list(ahead["date"]) == ["2024-03-01", "2024-03-02", "2024-03-03"]
    assert_allclose(ahead[["a", "b"]], plain().fit(X).forecast(3), rtol=1e-10)


MONTHS = FRAME.set_axis(pd.date_range("2019-01-01", periods=60, freq="MS", name="date"))
YEARS = FRAME.set_axis(pd.Index(range(1900, 1960), name="Jahr"))
TWO_COLUMNS = FRAME.set_axis(pd.MultiIndex.from_product([range(2019, 2024), range(1, 13)], names=["year", "month"]))
REFUSED = {
    "day or the month first": [text(MONTHS, date_format="%d/%m/%Y")],
    "--date-format": [text(date_format="%d/%m/%y")],
    "decimals or thousands": [text(FRAME[["b"]] / 1000, sep=";", float_format="%.3f")],
    "'2024-02-30'": [CLEAN.replace("2024-02-03", "2024-02-30")],
    "'Total'": [CLEAN + "Total,1,2\n"],
    "2024-01-04 more than once": [CLEAN.replace("2024-01-05", "2024-01-04")],
    "column 'city' holds 'Oslo'": [text(FRAME.assign(city="Oslo"))],
    "holds '12 kg'": [CLEAN + "2024-03-01,1,12 kg\n"],
    "holds '#DIV/0!'": ["a\n#DIV/0!\n1\n2\n"],
    "holds 'about 3'": [CLEAN.replace("a,b\n", "a,b\n2023-12-31,about 3,1\n"), "--time", "date"],
    "may be the time": [text(FRAME.set_axis(pd.Index(45000 + np.arange(60) / 24, name="when")))],
    "'Jahr' moves in even steps": [text(YEARS[::-1]), "--columns", "a"],
    "'Jahr' moves in even steps, so": [text(YEARS.drop(1930)), "--columns", "a"],
    "--date-format found no column": [text(YEARS), "--date-format", "%Y", "--columns", "a"],
    "more than once; keep one row for each time, or pass --no-time": [text(TWO_COLUMNS)],
    "one column with decimal commas": ["a\n3,5\n1,25\n4,5\n1,75\n"],
    "two numbers or one": ["3,5\n1,25\n4,5\n1,75\n"],
    "do not split": ["1 100\n3 250\n2 400\n"],
    "holds 'about 5'": ["a\n1\n2\n3\nabout 5\n"],
    "holds 'inf'": [CLEAN + "2024-03-01,1,inf\n"],
    "column 'c' is empty": [text(FRAME.assign(c=None))],
    "'5' stands under no name": [CLEAN + "2024-03-01,1,2,5\n"],
    "could be the header": [CLEAN.replace("a,b\n", "a,b\nday,m,kg\n")],
    "--no-header": [text(pd.DataFrame(X), index=False)],
    "--blank-rows": ["a\n1\n2\n\n3\n"],
    "--encoding": [("Année\n" + CLEAN).encode("cp1252")],
    "'a' comes twice": [CLEAN.replace(",b", ",a")],
    "no column 'c'": [CLEAN, "--columns", "c"],
    "is empty": [""],
    "no rows of numbers": ["date,a\n"],
    "workbook": [b"PK\x03\x04"],
    "future is missing": [CLEAN, "--drivers", "b"],
    "between 0 and 1": [CLEAN, "--interval", "90"],
    "overwritten": [CLEAN, "-o", "./in.csv"],
}


@pytest.mark.parametrize(("message", "case"), REFUSED.items(), ids=REFUSED)
def test_what_is_wrong_or_ambiguous_gets_one_line(forecast, message, case):
    assert message in forecast(*case, fails=True)


@pytest.mark.parametrize(
    ("content", "options", "following"),
    [
        (text(MONTHS, date_format="%d/%m/%Y"), ["--date-format", "%d/%m/%Y"], "2024-01-01"),
        *[
            (text(MONTHS, date_format=spelling), [], "2024-01-01")
            for spelling in ("%Y-%m", "%b %Y", "%Y%m", "%Y.%m", "%m.%Y")
        ],
        (text(MONTHS, date_format="%Y.%m").replace("2020.10,", "2020.1,"), [], "2024-01-01"),
        (text(FRAME.set_axis(pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin"))), [], "2024-04-30"),
        (text(MONTHS.tz_localize("America/New_York")), [], "2024-01-01"),
        (text(FRAME.set_axis(pd.period_range("2000", periods=60, freq="Q"))), [], "2015-01-01"),
        (text(FRAME.set_axis(pd.Index(range(1900, 1960), name="Year"))), [], "1960"),
        (text(FRAME.set_axis(pd.Index(np.arange(60) / 50, name="t"))), [], "1.2"),
        (
            text(FRAME.set_axis(pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Paris"))),
            [],
            "2024-04-01 11:00:00+00:00",
        ),
        (
            text(FRAME.set_axis(pd.date_range("2024", periods=60, freq="h")), date_format="%Y-%m-%d@%H:%M")
            .replace("@", ",")
            .replace(",a", "date,hour,a"),
            [],
            "2024-01-03 12:00:00",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_other_times_go_on(forecast, content, options, following):
    time, *values = forecast(content, *options).splitlines()[1].split(",")
    assert time == following
    assert_allclose(list(map(float, values)), plain().fit(X).forecast(1)[0])


def test_gaps_however_they_are_marked(forecast):
    holed = FRAME[["a"]].copy()
    holed.iloc[20] = np.nan
    for case in (
        [text(holed.dropna())],
        [text(holed, na_rep="-999"), "--missing", "-999"],
        [text(holed.fillna(-999)), "--missing", "-999"],
        [text(holed.fillna(-99.9), sep=";", decimal=",", float_format="%.2f"), "--missing", "-99.9"],
        [text(holed.fillna(0).set_axis(pd.RangeIndex(60, name="t"))), "--missing", "0"],
        [text(holed, na_rep="#N/A", index=False)],
        [text(holed, index=False), "--blank-rows", "gap"],
    ):
        assert_allclose(table(forecast(*case))["a"], plain().fit(holed.to_numpy()[:, 0]).forecast(3))


@pytest.mark.parametrize("kind", [np.float32, np.int16])
def test_a_number_marks_a_gap_in_a_binary_file(forecast, tmp_path, kind):
    values, mark = X[:, 1].astype(kind), "-99.9" if kind is np.float32 else "-99"
    values[57] = float(mark)
    np.save(tmp_path / "x.npy", values)
    pl.DataFrame({"x0": values}).write_parquet(tmp_path / "x.parquet")
    expected = plain().fit(np.where(values < 0, np.nan, values)).forecast(3)
    for name in ("x.npy", "x.parquet"):
        assert_allclose(table(forecast((tmp_path / name).read_bytes(), "--missing", mark))["x0"], expected)


def test_rows_can_be_taken_as_they_stand(forecast):
    clock = text(FRAME.set_axis(pd.date_range("2024", periods=60, freq="min", name="time")), date_format="%H:%M:%S")
    for case in (
        [text(YEARS), "--columns", "a,b"],
        [text(TWO_COLUMNS), "--no-time", "--columns", "a,b"],
        [text(FRAME.set_axis(FRAME.index[::-1])), "--no-time"],
        [clock, "--no-time"],
    ):
        assert_allclose(table(forecast(*case)), plain().fit(X).forecast(3))


def test_files_with_no_header_and_binary_files(forecast, tmp_path):
    np.save(tmp_path / "x.npy", X[None])
    pl.DataFrame({"date": FRAME.index.to_numpy(), "a": X[:, 0], "b": X[:, 1]}).write_parquet(tmp_path / "x.parquet")
    binary = [(tmp_path / name).read_bytes() for name in ("x.npy", "x.parquet")]
    for content in (text(header=False), text(header=False, index=False), *binary):
        assert_allclose(table(forecast(content)).iloc[:, -2:], plain().fit(X).forecast(3))


def test_drivers_and_intervals(forecast):
    ahead = table(forecast(text(FRAME.assign(a=FRAME["a"][:57])), "--drivers", "b", "--interval", "0.8"))
    model = plain().fit(X[:57, 0], drivers=X[:57, 1])
    expected = [model.forecast(3, drivers=X[57:, 1]), *model.forecast_interval(3, coverage=0.8, drivers=X[57:, 1])]
    assert list(ahead) == ["date", "a", "a_lower", "a_upper"]
    assert_allclose(ahead.iloc[:, 1:].T, expected)


def test_a_saved_model_serves_the_command_and_python(run, tmp_path):
    (tmp_path / "old.csv").write_text(text(FRAME[:40]))
    (tmp_path / "new.csv").write_text(text(FRAME[["b", "a"]].assign(note="text")))
    assert "k=2" in run("fit", "old.csv", "-o", "ours", *FIXED)
    assert "'a', 'b'" in (described := run("info", "ours")) and "up to 2024-02-09" in described
    plain().fit(FRAME[:40]).save("theirs")
    expected = plain().fit(X[:40]).forecast(3, history=X)
    for model in ("ours", "theirs"):
        assert_allclose(table(run("forecast", "new.csv", "--horizon", "3", "--model", model))[["a", "b"]], expected)
    saved = "forecast", "new.csv", "--horizon", "3", "--model", "ours", "--columns"
    assert_allclose(table(run(*saved, "b,a"))[["a", "b"]], expected)
    assert "in that order" in run(*saved, "b,note", fails=True)
    assert_allclose(ngrc.load("ours").forecast(3, history=FRAME), expected)
    assert "old.csv" in run("info", "old.csv", fails=True) and "absent" in run("info", "absent", fails=True)


def test_a_backtest_scores_rows_that_the_model_has_not_seen(run, tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN)
    scores = table(run("backtest", "in.csv", "--horizon", "2", "--plot", "error.svg", *FIXED))
    truth = np.stack([X[row : row + 2] for row in range(45, 59)])
    for name, model in (("ngrc", plain()), ("linear", ngrc.NGRC(p=1))):
        model.fit(X[:45])
        errors = np.stack([model.forecast(2, history=X[:row]) for row in range(45, 59)]) - truth
        assert_allclose(scores[f"{name}_rmse"], np.sqrt((errors**2).mean((0, 1))))
    assert_allclose(scores["last_value_rmse"], np.sqrt(((truth - X[44:58, None]) ** 2).mean((0, 1))))
    assert "<svg" in (tmp_path / "error.svg").read_text()


def test_names_stay_text(forecast, tmp_path):
    out = forecast(text(FRAME.set_axis(["=SUM(1,2)", r'$\bad$ "b"'], axis=1)), "--plot", "out.png")
    assert next(csv.reader(io.StringIO(out))) == ["date", "'=SUM(1,2)", r'$\bad$ "b"']
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_outputs_are_written_whole_or_not_at_all(forecast, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    assert "absent" in forecast(CLEAN, "-o", "out.csv", "--plot", "absent/out.png", fails=True)
    assert (tmp_path / "out.csv").read_text() == "earlier"
    assert not forecast(CLEAN, "-o", "out.csv") and (tmp_path / "out.csv").read_text() == forecast(CLEAN)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


def test_a_missing_extra_gives_its_install_command(forecast, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert 'pip install "ngrc[cli]"' in forecast(CLEAN, fails=True)


def test_weekly_co2_through_a_pipe():
    from statsmodels.datasets import co2

    data = co2.load_pandas().data
    command = [sys.executable, "-m", "ngrc", "forecast", "-", "--horizon", "52"]
    done = subprocess.run(command, input=text(data[:-52]), capture_output=True, text=True, check=True)
    ahead = table(done.stdout)
    assert not done.stderr and list(ahead["time"]) == list(data.index[-52:].astype(str))
    assert ngrc.rmse(ahead["co2"], data[-52:]) < 1
