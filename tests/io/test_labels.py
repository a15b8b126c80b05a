"""Label files, and finding logs and their labels."""

import pytest

from imunet.errors import InputError
from imunet.io import Label, find_labels, find_logs, read_labels, write_labels

EXPECTED = [(1.5, 62.25, "left_turn", "aggressive"), (3700.0, 3701.5, "Bremsung Süd", "")]
SAVINGS = [
    "start,end,label,severity\n1.5,62.25,left_turn,aggressive\n3700,3701.5,Bremsung Süd,\n",
    "\ufeffSTART;END;LABEL;SEVERITY\r\n1,5;62,25;Left Turn;AGGRESSIVE\r\n\r\n3.700;3.701,5; Bremsung Süd\r\n;;;\r\n",
    "My labels, from video\n\nLabel\tSeverity\tStart time\tEnd time\rleft-turn\tAggressive\t0:01.5\t1:02.25\r"
    "Bremsung Su\u0308d\t\t01:01:40\t1:01:41,5",
    'start,end,label,severity,confidence\n"1,5","62,25",left_turn,aggressive,1\n3700,"3701,5",Bremsung Süd,,1\n',
    "start_ms|duration (ms)|class|severity\n1500|60750|left_turn|aggressive\n3,700,000|1500|Bremsung Süd|\n",
    "evento, inicio, fim, severity\n, min, s,\nLEFT_TURN, 0.025, 62.25, aggressive\nBremsung Süd, 3700 s, 3701.5,\n",
]


@pytest.mark.parametrize("content", SAVINGS)
def test_every_saving_gives_the_same_labels(save, content):
    assert [label[:4] for label in read_labels(save(content))] == EXPECTED


def test_workbook(tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in ([], ["Trip 3"], ["Start", "End", "Label", "Severity"], *EXPECTED):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert read_labels(tmp_path / "labels.xlsx") == [(*EXPECTED[0], "", 4), (*EXPECTED[1], "", 5)]


def test_audacity_has_no_header(save):
    assert read_labels(save("1.5\t2.5\tU turn\n")) == [Label(1.5, 2.5, "u_turn", row=1)]


def test_names_survive_writing_and_stay_text(tmp_path):
    names = ["=1+1", "-3 g", "@home", "'quoted", 'a,"b"', "急刹车", "Brake hard", "7"]
    labels = [Label(row, row + 0.5, name, "normal", "lateral", row) for row, name in enumerate(names, 2)]
    write_labels(tmp_path / "out.csv", labels)
    assert read_labels(tmp_path / "out.csv") == labels
    assert "2.0,2.5,'=1+1," in (tmp_path / "out.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("start,label\n1,brake\n", "row 1: no column end"),
        ("a,b,c\n1,2,brake\n", "no header"),
        ("start,end,label\n1,2,brake\n\nsoon,4,brake\n", "row 4: start is 'soon'"),
        ("start,end,label\n1,nan,brake\n", "row 2: end is 'nan'"),
        ("start,end,label\n-1,2,brake\n", "row 2: start is '-1'"),
        ("start,end,label\n2024-05-01 10:00:00,2,brake\n", "not a time from the log's first sample"),
        ("start,end,label\n3,2,brake\n", "row 2: it ends at 2 s"),
        ("time,label\n1,pothole\n2,Brake\n", "row 3: brake lasts"),
        ("start,end,label\n1,2,\n", "row 2: the label is empty"),
        ("start,end,label\n1,5,2,5,brake\n", "row 2: 5 fields under 3"),
        ('start,end,label\n1,2,"brake\n3,4,brake\n', "quote"),
        ("start,end,label,severity\n1,2,brake,wild\n", "row 2: the severity is 'wild'"),
    ],
)
def test_errors_name_the_file_and_row(save, content, message):
    with pytest.raises(InputError, match=rf"bad\.csv: .*{message}"):
        read_labels(save(content, "bad.csv"))


@pytest.mark.parametrize(
    "content",
    ["time,label\n1.5,hole\n", "Event;Time (ms)\nhole;1500\n", "start,end,label\n1.5,1.5,hole\n", "1.5\t1.5\thole\n"],
)
def test_instants(save, content):
    assert [label[:3] for label in read_labels(save(content))] == [(1.5, 1.5, "hole")]


def test_only_logs_are_found(make_drive, save, tmp_path):
    log = make_drive(3).text()
    logs = [save(log, name) for name in ("a.csv", "accel_test.csv", "events.csv", "gyro_test.CSV", "more/a.txt")]
    logs.append(save("", "more/broken.csv"))
    for name in ("a.labels.csv", "my turns.csv", "out/a/states.csv", "out/a/events.csv"):
        save(SAVINGS[0], name)
    for name in ("a.speed.csv", "index.csv", "README.txt", ".hidden.csv", "SET.TXT", "out/a/summary.json", "a.html"):
        save("time,speed\n0,1\n", name)
    (tmp_path / "more" / "loop").symlink_to(tmp_path)
    assert find_logs([tmp_path, logs[0]]) == logs
    assert find_logs([logs[0], tmp_path / "a.labels.csv"]) == logs[:1]
    with pytest.raises(InputError, match="no logs"):
        find_logs([tmp_path / "out"])


@pytest.mark.parametrize("name", ["a.1.labels.csv", "a.1_Labels.CSV", "a.1-label.tsv", "a.1.ground_truth.csv"])
def test_labels_beside_a_log(save, name):
    log = save("", "a.1.csv.gz")
    save(SAVINGS[0], "a.10.labels.csv")
    assert find_labels(log) is None
    assert save(SAVINGS[0], name) == find_labels(log)


def test_labels_inside_a_loggers_folder(save):
    save("", "trip/Annotation.csv")
    labels = save(SAVINGS[0], "trip/groundTruth.csv")
    assert find_labels(labels.parent) == labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_encoding(save, encoding):
    path = save("start\tend\tlabel\r\n1\t2\tSüd – 5 €\r\n".encode(encoding))
    assert [label.label for label in read_labels(path)] == ["Süd – 5 €"]


def test_a_named_label_file_is_the_only_one_that_counts(save):
    log, labels, states = (save("", name) for name in ("a.csv", "a.labels.csv", "a.states.csv"))
    assert [find_labels(log, name) for name in (None, "states", "events")] == [labels, states, None]
