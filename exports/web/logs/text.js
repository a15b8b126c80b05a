// A chosen file to text. This runs in the worker.

const MAX_BYTES = 200e6;
const GZIP = "\x1f\x8b";
const OTHER_FORMATS = [
  ["PK\x03\x04", "a zip archive or a workbook"],
  ["\xd0\xcf\x11\xe0", "an Excel workbook"],
  ["PAR1", "a Parquet file"],
  ["BZh", "packed with bzip2"],
  ["\xfd7zXZ", "packed with xz"],
];

const openingOf = async (blob) => String.fromCharCode(...new Uint8Array(await blob.slice(0, 8).arrayBuffer()));

async function gunzip(file) {
  const reader = file.stream().pipeThrough(new DecompressionStream("gzip")).getReader();
  const parts = [];
  for (let size = 0; size <= MAX_BYTES; size += parts.at(-1).length) {
    const { done, value } = await reader.read().catch((error) => {
      throw new Error(`its gzip data is cut short, damaged or in several parts (${error.message})`);
    });
    if (done) return new Blob(parts);
    parts.push(value);
  }
  reader.cancel();
  throw new Error(`it is over ${MAX_BYTES / 1e6} MB unpacked`);
}

export async function readText(file) {
  if (file.size > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES / 1e6} MB`);
  // Not by name, since browsers unpack some downloads and keep the ".gz".
  const content = (await openingOf(file)).startsWith(GZIP) ? await gunzip(file) : file;
  const opening = await openingOf(content);
  const [, format] = OTHER_FORMATS.find(([signature]) => opening.startsWith(signature)) ?? [];
  if (format) throw new Error(`it is ${format}, not CSV`);
  return new FileReaderSync().readAsText(content.slice());
}
