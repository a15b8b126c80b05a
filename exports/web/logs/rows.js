// The lines under a log's header, as numbers in the file's own units and order.
import { COLUMNS, NEEDED, samplesOf } from "../drive/samples.js";

const MAX_BROKEN_SHARE = 0.02;
const FORGIVEN_LINES = 2; // a row of units, and a last line that was cut
const CHUNK_CHARACTERS = 1 << 20;
const BLANK = /^(|nan|na|n\/a|#n\/a|null|none|-)$/i;

const numberIn = (cell) => (cell ? Number(cell.replace(",", ".").replace("−", "-")) : NaN);

/** { samples, lines, mount }, where `lines` has each sample's line in the file. Says in `notes` what it left out. */
export function readRows(text, { start, line: headerLine, separator, width, columns, mountIndex }, notes) {
  const [samples, lines, row] = [samplesOf(), [], new Float64Array(COLUMNS.length)];
  const [broken, incomplete] = [{ count: 0 }, { count: 0 }];
  let line = headerLine - 1;
  let mount;

  function leaveOut(tally, cause) {
    tally.count++;
    tally.cause ??= `line ${line} ${cause}`;
  }
  function readLine(cells) {
    if (++line === headerLine || !cells.some((cell) => cell.trim())) return;
    if (cells.slice(width).some((cell) => cell.trim())) {
      const hint = separator === "," ? ", as when decimal commas are also separated by commas" : "";
      return leaveOut(broken, `has ${cells.length} fields under ${width} names${hint}`);
    }
    for (const [place, column] of columns.entries()) {
      const cell = cells[column?.index]?.trim() ?? "";
      row[place] = numberIn(cell);
      if (Number.isFinite(row[place])) continue;
      if (!BLANK.test(cell))
        return leaveOut(broken, `has “${cell.slice(0, 30)}” for ${COLUMNS[place]}, which is no number`);
      if (place < NEEDED.length) return leaveOut(incomplete, `has no ${COLUMNS[place]}`);
    }
    mount ||= cells[mountIndex]?.trim().toLowerCase();
    samples.push(row);
    lines.push(line);
  }

  // One kind of line end, since a file that was added to may have two.
  const body = text.slice(start).replace(/\r\n?/g, "\n");
  Papa.parse(body, {
    delimiter: separator,
    newline: "\n",
    chunkSize: CHUNK_CHARACTERS,
    chunk({ data, errors, meta }) {
      // An open quote would swallow the lines after it. Errors past `data` are of a line that the chunk cuts.
      const quote = errors.find(({ row }) => row < data.length);
      if (quote) throw new Error(`line ${line + 1 + quote.row} has a quote that is not closed`);
      if (!data.length && body.length - meta.cursor > CHUNK_CHARACTERS) {
        throw new Error(`line ${line + 1} has a quote that is not closed, or is over a million characters long`);
      }
      data.forEach(readLine);
    },
  });

  const total = samples.length + broken.count + incomplete.count;
  for (const [{ count, cause }, most] of [
    [broken, FORGIVEN_LINES + MAX_BROKEN_SHARE * total],
    [incomplete, total / 2],
  ]) {
    if (count > most) throw new Error(`${count} of its ${total} lines cannot be used: ${cause}`);
    if (count) notes.push(`Left out ${count} of ${total} lines: ${cause}.`);
  }
  return { samples, lines, mount };
}
