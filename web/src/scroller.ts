import { box, fill } from "./dom";

const ROW_PIXELS = 26; // --row in the style sheet
const TALLEST = 16_000_000; // browsers lay out nothing much taller

/** A list of any length, of which only the rows in view exist. */
export function scroller(count: number, draw: (rows: number[]) => Node): HTMLElement {
  const window = box("window");
  const track = box("track", window);
  track.style.height = `${Math.min((count + 1) * ROW_PIXELS, TALLEST)}px`;
  const view = box("scroller", track);
  view.tabIndex = 0;
  let drawn = "";
  const update = (): void => {
    const fitting = Math.max(1, Math.floor(view.clientHeight / ROW_PIXELS) - 1);
    const fraction = Math.min(
      1,
      view.scrollTop / Math.max(1, view.scrollHeight - view.clientHeight),
    );
    const first = Math.round(fraction * Math.max(0, count - fitting));
    const length = Math.min(fitting + 2, count - first);
    window.style.maxHeight = `${view.clientHeight}px`;
    if (drawn === `${first} ${length}`) return;
    drawn = `${first} ${length}`;
    fill(window, draw(Array.from({ length }, (_, i) => first + i)));
  };
  view.onscroll = update;
  new ResizeObserver(update).observe(view);
  return view;
}
