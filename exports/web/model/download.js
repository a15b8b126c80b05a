/** The bytes of a file in exports/. */
export async function download(path) {
  try {
    const response = await fetch(new URL(`../../${path}`, import.meta.url));
    if (!response.ok) throw new Error(`the server answers ${response.status}`);
    return new Uint8Array(await response.arrayBuffer());
  } catch (error) {
    throw new Error(`Cannot load ${path}: ${error.message}.`);
  }
}
