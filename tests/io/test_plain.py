"""The plain log, however it was saved."""

import bz2
import gzip
import lzma
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from imunet.errors import InputError
from imunet.io import ReadOptions, Recording, find_logs, read_log, require_motion, write_log
from imunet.io.tables import text


def each_line(change):
    return lambda content: "".join(change(line) + "\n" for line in content.splitlines())


def under_header(row):
    return lambda content: content.replace("\n", f"\n{row}\n", 1)


def each_number(change):
    return lambda content: re.sub(r"-?\d+\.\d+", lambda match: change(match[0]), content)


SAVINGS = {
    "as is": str,
    "windows": lambda content: "\ufeff" + content.replace("\n", "\r\n"),
    "excel's unicode text": lambda content: content.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda content: under_header("s,m/s²,m/s²,m/s²,rad/s,rad/s,rad/s")(content).encode("cp1252"),
    "old mac": lambda content: content.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "semicolons": lambda content: content.replace(",", ";"),
    "tabs": lambda content: content.replace(",", "\t"),
    "bars": lambda content: content.replace(",", "|"),
    "lined up with spaces": each_line(lambda line: "".join(cell.rjust(14) for cell in line.split(","))),
    "decimal commas": lambda content: content.replace(",", ";").replace(".", ","),
    "quoted decimal commas": each_number(lambda number: f'"{number.replace(".", ",")}"'),
    "decimal commas but for time": each_line(
        lambda line: line.replace(",", ";").replace(".", ",").replace(",", ".", 1)
    ),
    "capitals": str.upper,
    "spaces after commas": lambda content: content.replace(",", ", "),
    "all quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "title rows": lambda content: "Drive 3, time and speed\nExported;2024;5\n\n" + content,
    "excel's separator line": lambda content: "sep=;\n" + content.replace(",", ";"),
    "header as a comment": lambda content: "# " + content,
    "units row": under_header("s,m/s²,m/s²,m/s²,rad/s,rad/s,rad/s"),
    "grouped header": lambda content: ",Accelerometer,,,Gyroscope,,\ntime,x,y,z,x,y,z" + content[content.index("\n") :],
    "empty rows": lambda content: content.replace("\n1", "\n\n  \n,,,,,,\n1") + ",,,,,,\n\n",
    "trailing commas": each_line(lambda line: line + ","),
    "trailing commas on some rows": lambda content: content.replace("5\n", "5,\n"),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "extra text column": each_line(lambda line: '"a, b",' + line),
    "exponents": each_number(lambda number: f"{float(number):.8E}"),
    "plus signs": each_number(lambda number: f"{float(number):+.6f}"),
    "typographic minus": lambda content: content.replace("-", "−"),
    "full-width digits": lambda content: content.replace("7", "７"),
    "code fence": lambda content: f"```csv\n{content}```\n",
    "zeros after a power cut": lambda content: content + "\0" * 5000,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_saving_gives_the_same_values(drive, save, saving):
    drive.check(read_log(save(SAVINGS[saving](drive.text()))))


@pytest.mark.parametrize("saving", ["as is", "windows", "old mac", "title rows", "empty rows"])
def test_blocks_may_end_anywhere(drive, save, saving):
    content = SAVINGS[saving](drive.text()).encode()
    for size in (61, 1000):
        pieces = list(text.whole_lines(content[start : start + size] for start in range(0, len(content), size)))
        assert b"".join(pieces) == content
        assert all(piece.endswith((b"\n", b"\r")) for piece in pieces)


def test_a_file_of_many_blocks(make_drive, save):
    drive = make_drive(400, 100)
    lines = drive.text().splitlines()
    lines[20_001] = lines[20_001][:20]
    drive.check(read_log(save("\n".join(lines))), np.arange(40_000) != 20_000)


@pytest.mark.parametrize(("suffix", "module"), [("csv.gz", gzip), ("CSV.BZ2", bz2), ("csv.xz", lzma), ("csv", gzip)])
def test_compression(drive, save, suffix, module):
    recording = read_log(save(module.compress(drive.text().encode()), f"trip.2024.05.{suffix}"))
    drive.check(recording)
    assert (recording.name, recording.notes) == ("trip.2024.05", [])


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_written_logs_read_back_exactly(drive, tmp_path, name):
    speed = np.where(np.arange(len(drive.time)) % 20, np.nan, drive.speed).astype(np.float32)
    accel, gyro = drive.accel.astype(np.float32), drive.gyro.astype(np.float32)
    written = Recording("out", drive.time, accel, gyro, accel * 4, speed)
    write_log(tmp_path / name, written)
    recording = read_log(tmp_path / name)
    for field in ("time", "accel", "gyro", "mag", "speed"):
        np.testing.assert_array_equal(getattr(recording, field), getattr(written, field), strict=True)
    assert recording.notes == []


def test_tables_in_memory_are_read_and_not_changed(drive):
    array = np.c_[drive.time + 5, drive.accel / 9.80665, drive.gyro]
    before = array.copy()
    columns = dict(zip(drive.columns(), array.T, strict=True))
    vectors = {"t": array[:, 0], "accel": array[:, 1:4], "gyro": array[:, 4:]}
    for log in (array, array.tolist(), columns, vectors, pa.table(columns)):
        drive.check(read_log(log))
    drive.check(read_log(array[:, 1:], ReadOptions(rate=20)))
    np.testing.assert_array_equal(array, before)


def test_data_frames(drive, tmp_path):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(drive.columns())
    dated = frame.assign(time=pandas.Timestamp("2024-03-31 00:59:30Z") + pandas.to_timedelta(frame.time, "s"))
    dated.to_parquet(tmp_path / "dated.parquet")
    frame.to_csv(tmp_path / "indexed.csv")
    logs = [frame, frame.set_index("time"), frame.astype(str), frame.convert_dtypes(), dated, dated.astype(str)]
    for log in (*logs, dated.set_index("time").rename_axis(None), *tmp_path.iterdir()):
        drive.check(read_log(log))


def test_workbook(drive, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    book.active.append(["Notes on the drive"])
    sheet = book.create_sheet("Data")
    for row in (["My drive"], [], list(drive.columns()), *np.c_[drive.time, drive.accel, drive.gyro].tolist()):
        sheet.append(row)
    book.save(tmp_path / "drive.xlsx")
    drive.check(read_log(tmp_path / "drive.xlsx"))
    sheet["XFD1000000"] = "stray"
    book.save(tmp_path / "drive.xlsx")
    with pytest.raises(InputError, match="limit of 50,000,000 cells"):
        read_log(tmp_path / "drive.xlsx")


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "n/a", "#DIV/0!", "about 3", "-9999", "1e39"])
def test_a_bad_cell_costs_one_sample(drive, save, cell):
    rows = [line.split(",") for line in drive.text().splitlines()]
    rows[101][2] = cell
    recording = read_log(save("\n".join(map(",".join, rows))))
    drive.check(recording, np.arange(len(drive.time)) != 100)
    assert any("Left out 1 " in note for note in recording.notes)


def test_a_last_line_cut_anywhere_gives_no_wrong_value(drive, save):
    for number in ("{:.6f}", "{:.6e}"):
        content = drive.text(number=number)
        for cut in range(2, len(content.splitlines()[-1]), 3):
            drive.check(read_log(save(content[:-cut])), slice(-1))


def test_a_cut_gzip_gives_what_it_holds(drive, save):
    packed = gzip.compress(drive.text().encode())
    recording = read_log(save(packed[: len(packed) // 2], "cut.csv.gz"))
    assert len(recording.time) > 500
    drive.check(recording, slice(len(recording.time)))
    assert any("cut short" in note for note in recording.notes)


FAULTS = {
    "the file is empty": lambda content: "",
    "no samples": lambda content: content.splitlines()[0],
    "no column gz": each_line(lambda line: line.rpartition(",")[0]),
    "no column ay": lambda content: content.replace("ay", "other", 1),
    "'gz' has no values": lambda content: re.sub(r"-?[\d.]+\n", "\n", content),
    "no time column; give the rate with --rate": each_line(lambda line: line.partition(",")[2]),
    "no gyroscope": each_line(lambda line: ",".join(line.split(",")[:4])),
    "no accelerometer columns .* --columns": lambda content: content.partition("\n")[2],
    "may be ax; choose with --columns": each_line(lambda line: f"{line},{line.split(',')[1]}"),
    "14 fields under 7 column names": lambda content: content.replace(".", ","),
    r"are not numbers, such as '\(": lambda content: re.sub(r"-([\d.]+)", r"(\1)", content),
    "no table of numbers": lambda content: "Notes on the drive\n" * 20,
    "a binary file, in no format": lambda content: b"time,ax,ay\n" + bytes(range(256)) * 20,
    r"a binary file \(pdf\)": lambda content: b"%PDF-1.4\n1 0 obj\n" + b"<< /Type /Page >>\n" * 200 + bytes(range(99)),
    r"a binary file \(png\)": lambda content: b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
    "Parquet file is cut short": lambda content: b"PAR1" + content.encode(),
    "archive is cut short": lambda content: b"PK\3\4" + gzip.compress(content.encode()),
    "compressed file is cut short, and only": lambda content: gzip.compress(content.encode())[:700],
    "compressed file is cut short, and in": lambda content: bz2.compress(content.encode())[:700],
    "1 Hz.* too low": lambda content: "\n".join(content.splitlines()[:1] + content.splitlines()[1::20]),
    "rate, 2.5 Hz, is too low": lambda content: "\n".join(content.splitlines()[:1] + content.splitlines()[1::8]),
    "too short": lambda content: "\n".join(content.splitlines()[:2]),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_gets_one_line_that_names_it(drive, save, message):
    with pytest.raises(InputError, match=message) as error:
        require_motion(read_log(save(FAULTS[message](drive.text()))))
    assert "\n" not in str(error.value)
    assert "drive" in str(error.value)


def test_options_name_what_the_file_does_not(drive, save):
    counts = np.rint(np.c_[np.degrees(drive.gyro) * 131, drive.accel / 9.80665 * 16384]).astype(int)
    by_number = dict(zip(["gx", "gy", "gz", "ax", "ay", "az"], range(1, 7), strict=True))
    by_name = {role: f"Kanal {number}" for role, number in by_number.items()}
    for header, columns in (("", by_number), (",".join(by_name.values()), by_name)):
        path = save(drive.text(header, counts))
        with pytest.raises(InputError, match="raw counts; pass --gyro-unit"):
            read_log(path, ReadOptions(columns, rate=20))
        drive.check(read_log(path, ReadOptions(columns, rate=20, gyro_unit=f"{1 / 131}deg/s")), within=1e-3)
    with pytest.raises(InputError, match="--columns names 'nope' for ax"):
        read_log(path, ReadOptions({"ax": "nope"}))


@pytest.mark.parametrize("option", [{"rate": 0}, {"accel_unit": "mph"}, {"columns": {"x": "a"}}, {"negate": "up"}])
def test_wrong_options_are_refused(option):
    with pytest.raises(InputError, match="--"):
        ReadOptions(**option)


def test_damaged_text_never_crashes(make_drive, save):
    clean = make_drive(10).text().encode()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        content = bytearray(clean)
        for start in rng.integers(0, len(clean) if seed % 3 else 100, 3):
            content[start : start + rng.integers(100)] = rng.bytes(rng.integers(50))
        try:
            recording = read_log(save(bytes(content)))
        except InputError as error:
            assert seed % 3 == 0, error
            continue
        assert (np.diff(recording.time) > 0).all()
        assert np.isfinite(recording.accel).all()


@pytest.mark.parametrize(
    ("cells", "mount"), [(["FLU"], "flu"), (["flu", ""], "flu"), (["dashboard"], None), (["flu", "rfu"], None)]
)
def test_a_mount_column_declares_the_mount(drive, save, cells, mount):
    column = np.resize(cells, len(drive.time))
    recording = read_log(save(drive.text("time,ax,ay,az,gx,gy,gz,Mount", drive.time, drive.accel, drive.gyro, column)))
    drive.check(recording)
    assert recording.mount == mount


def test_threads_read_at_once(make_drive, save):
    drives = [make_drive(seed=seed) for seed in range(6)]
    paths = [save(drive.text(), f"{index}.csv") for index, drive in enumerate(drives)]
    with ThreadPoolExecutor(6) as pool:
        for drive, recording in zip(drives, pool.map(read_log, paths), strict=True):
            drive.check(recording)


def test_plain_logs_import_nothing_slow(drive, save, tmp_path):
    write_log(tmp_path / "drive.parquet", read_log(save(drive.text())))
    code = """
import sys
from imunet.io import find_logs, find_logs, read_log, require_motion
for log in find_logs([sys.argv[1]]):
    require_motion(read_log(log), "flu")
print({"torch", "pandas", "scipy", "numba", "pyarrow.compute", "rosbags"} & set(sys.modules))
"""
    run = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"


def test_a_feather_file_is_found_and_read_as_its_csv_is(drive, save, tmp_path):
    path = save(drive.text())
    (folder := tmp_path / "logs").mkdir()
    pd.read_csv(path).to_feather(folder / "drive.feather", chunksize=100)
    (found,) = find_logs([folder])
    np.testing.assert_allclose(read_log(found).accel, read_log(path).accel, atol=1e-6)
    found.write_bytes(found.read_bytes()[:-50])
    with pytest.raises(InputError, match="Feather file is cut short"):
        read_log(found)
