// Keeps the choices for a live drive from one visit to the next, since the holder stays where it is.
import { page } from "./dom.js";

const SETTINGS = { mount: "value", gps: "checked", sound: "checked" };

export function rememberSettings() {
  for (const [id, property] of Object.entries(SETTINGS)) {
    const key = `imunet ${id}`;
    try {
      page[id][property] = JSON.parse(localStorage.getItem(key)) ?? page[id][property];
      page[id].onchange = () => localStorage.setItem(key, JSON.stringify(page[id][property]));
    } catch {
      // A browser that blocks storage starts from the defaults.
    }
  }
}
