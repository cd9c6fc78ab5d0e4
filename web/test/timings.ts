// Run by bench/jobs/web.py. Prints the milliseconds of each step as JSON, up to its painted frame.
/// <reference types="node" />
import { chromium } from "playwright-core";

const [executablePath, url, job, input] = process.argv.slice(2);
const FRAMES = 30;

const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1920, height: 1080 } });
const timings: Record<string, number> = {};

function painted(): Promise<unknown> {
  return page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
}

/** Looks in each frame, where a locator would back off for up to half a second. */
async function see(selector: string, pattern: string): Promise<void> {
  await page.waitForFunction(
    ([selector, pattern]) =>
      [...document.querySelectorAll(selector)].some((found) =>
        new RegExp(pattern).test(found.textContent ?? ""),
      ),
    [selector, pattern],
  );
}

async function time(step: string, action: () => Promise<unknown>, repeats = 1): Promise<void> {
  const start = performance.now();
  for (let i = 0; i < repeats; i++) await action().then(painted);
  timings[step] = (performance.now() - start) / repeats;
}

function press(name: string): Promise<void> {
  return page.locator(`button:text-is("${name}")`).dispatchEvent("click");
}

function scroll(list: string): Promise<void> {
  return page.evaluate(
    ([list, frames]) => {
      const view = document.querySelector(`${list} .scroller`)!;
      view.scrollTop += view.scrollHeight / frames;
    },
    [list, FRAMES] as const,
  );
}

async function datasets(name: string): Promise<void> {
  await time("first list", () => page.goto(url).then(() => see(".rows button", ".")));
  await time("columns of the first source", () => see(".picks", "."));
  await see(".picks", " to \\d|Find ranges");
  await time("a step of scrolling", () => scroll(".sources"), FRAMES);
  await time("a search", async () => {
    await page.getByLabel("Filter").fill(name);
    await see(".rows button:only-child", name);
  });
}

async function rows(sql: string): Promise<void> {
  await page.goto(url);
  await see(".picks", " to \\d|Find ranges");
  await page.getByLabel("SQL", { exact: true }).fill(sql);
  await time("table", () => press("Run").then(() => see("[role=status]", "^1,000,000 rows")));
  await time("a step of scrolling", () => scroll(".grid"), FRAMES);
  for (const view of ["Map", "Time series"]) {
    await time(view.toLowerCase(), () => press(view).then(() => see(".chart canvas", "")));
    const canvas = page.locator(".chart canvas");
    const wheel = { deltaY: -1, clientX: 1200, clientY: 650 };
    await time(
      `a step of zooming the ${view.toLowerCase()}`,
      () => canvas.dispatchEvent("wheel", wheel),
      4,
    );
  }
}

await (job === "datasets" ? datasets : rows)(input);
await browser.close();
console.log(JSON.stringify(timings));
