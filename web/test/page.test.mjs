// Run by tests/test_web.py, which starts the servers.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";

const { CHROMIUM, URL, LARGE_URL, MARKUP, PASSWORD, PYTHON, PHAROS_SCREENSHOTS } = process.env;
const ENDLESS = "SELECT count(*) FROM range(1000000000000) WHERE range % 7 = 9";

const browser = await chromium.launch({ executablePath: CHROMIUM });
const page = await browser.newPage({
  viewport: { width: 1280, height: 760 },
  timezoneId: "Asia/Tokyo",
});
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on(
  "console",
  (line) => /Content Security Policy/.test(line.text()) && faults.push(line.text()),
);
page.on("dialog", (dialog) =>
  dialog.type() === "confirm" ? dialog.accept() : faults.push("an alert"),
);
page.on("request", (request) => {
  if (![URL, LARGE_URL].some((ours) => request.url().includes(ours))) faults.push(request.url());
});
afterEach(() => assert.deepEqual(faults.splice(0), []));
after(() => browser.close());

const editor = page.getByLabel("SQL", { exact: true });
const press = (name, within = page) =>
  within.getByRole("button", { name, exact: true }).last().click();
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const firstRow = () => page.locator(".grid tbody tr").first().locator("td div").allTextContents();
const shoot = (name) =>
  PHAROS_SCREENSHOTS && page.screenshot({ path: `${PHAROS_SCREENSHOTS}/${name}.png` });

async function write(sql) {
  await editor.press("ControlOrMeta+a");
  await page.keyboard.insertText(sql);
}

async function run(sql, until = /rows?|Done|Failed/) {
  if (sql) await write(sql);
  await press("Run");
  await see("[role=status]", until);
  await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
}

async function choose(name) {
  await page.getByLabel("Filter").fill(name);
  await page.locator(".rows button").first().click();
  await see(".source:has(.picks) h2", name);
  await see(".picks", / to -?\d/);
}

async function submit(within, fields, verb) {
  const form = within.locator("form", {
    has: page.getByRole("button", { name: verb, exact: true }),
  });
  for (const [label, value] of Object.entries(fields))
    await form.getByLabel(label, { exact: true }).fill(value);
  await press(verb, form);
}

const logIn = (User, Password) => submit(page, { User, Password }, "Log in");

async function awaitNoQuery() {
  while (!/^pharos_queries_running 0$/m.test(await (await fetch(`${URL}/metrics`)).text()))
    await page.waitForTimeout(20);
}

async function seeColours(least) {
  await page.waitForFunction((least) => {
    const canvas = document.querySelector(".chart canvas");
    const { data } = canvas
      .getContext("2d")
      .getImageData(60, 30, canvas.width - 80, canvas.height - 80);
    const vivid = new Uint32Array(data.buffer).filter(
      (pixel) => Math.abs((pixel & 255) - ((pixel >> 8) & 255)) > 50,
    );
    return vivid.length > least;
  }, least);
}

test("a query is built by picking, and shown in each way", async () => {
  await page.goto(URL);
  await choose("argo/*.nc");
  await see(".source", /N_PROF \d+ × N_LEVELS \d+/);
  await see(".picks tr", /^TEMPdegree_Celsius[\d.]+ to [\d.]+$/);
  await page.getByLabel("N_PROF", { exact: true }).uncheck();
  await run();
  assert.doesNotMatch(await editor.innerText(), /N_PROF/);
  await shoot("table");
  for (const view of ["Map", "Time series", "Profile"]) {
    await press(view);
    await seeColours(200);
    await shoot(view);
  }
  await press("Table");

  await choose("sst/*.nc");
  await page.getByLabel("From", { exact: true }).fill("2024-07-01");
  await page.getByLabel("Up to and including").fill("2024-07-31");
  const map = await page.locator(".area canvas").boundingBox();
  await page.mouse.move(map.x + map.width * 0.3, map.y + map.height * 0.2);
  await page.mouse.down();
  await page.mouse.move(map.x + map.width * 0.7, map.y + map.height * 0.7);
  await page.mouse.up();
  const edge = async (name) => Number(await page.getByLabel(name).inputValue());
  await run();
  const [lat, lon, , time] = await firstRow();
  assert.ok((await edge("West")) <= lon && lon <= (await edge("East")), lon);
  assert.ok((await edge("South")) <= lat && lat <= (await edge("North")), lat);
  assert.match(time, /^2024-07-\d\d 00:00:00$/);
  await page.getByLabel("Filter").fill("");
  await press("Map");
  await seeColours(10000);
  await shoot("sst");
  await press("Table");
});

test("markup stays text, a box fits longitudes from 0, and other grids can be read", async () => {
  await choose(MARKUP);
  await see(".picks tr", `heat<b>${MARKUP}`);
  await page.getByText("Attributes").click();
  await see("details tr", `.title${MARKUP}`);
  await page.getByLabel("West").fill("-20");
  await page.getByLabel("East").fill("20");
  await run(null, /^2 rows/);
  await page.getByLabel("Rows along").selectOption("['log']");
  await see(".picks tr", "7 to 8");
  await run(`SELECT '${MARKUP}' AS "${MARKUP}"`);
  assert.deepEqual(await firstRow(), [MARKUP]);
  await run(`SELECT error('${MARKUP}')`);
  await see(".cm-editor .problem", MARKUP);
  assert.equal(await page.locator("img[src=x], b").count(), 0);
});

test("cells are exact", async () => {
  const cells = {
    "9007199254740993": "9007199254740993",
    "0.1::FLOAT": "0.1",
    "-0.05::DECIMAL(20, 2)": "-0.05",
    "TIMESTAMP '1969-12-31 23:59:59.000001'": "1969-12-31 23:59:59.000001",
    "DATE '2024-02-29'": "2024-02-29",
    "TIME '01:02:03'": "01:02:03",
    "INTERVAL '1 month 2 days 3 seconds'": "1 months 2 days 3 s",
    "[1, NULL]": "[1, NULL]",
    "{a: 1.5}": "{a: 1.5}",
    "'ab'::BLOB": "6162",
    NULL: "NULL",
    true: "true",
  };
  await run(`SELECT ${Object.keys(cells).map((cell, i) => `${cell} AS c${i}`)}`);
  assert.deepEqual(await firstRow(), Object.values(cells));
  await run("SELECT 1 AS a, 'x' AS a");
  assert.deepEqual(await firstRow(), ["1", "x"]);
  await run("SELECT 1 AS a WHERE false", /^0 rows/);
});

test("a result is cut at 300 columns, 1,000 characters and 512 MiB", async () => {
  const numbers = Array.from({ length: 301 }, (_, i) => `${i} AS c${i}`);
  await run(`SELECT repeat('x', 1001) AS long, ${numbers}`, /^1 row/);
  const cells = await firstRow();
  assert.deepEqual([cells.length, cells[0].length, cells.at(-1)], [300, 1000, "298"]);
  await see(".grid th", "and 2 more");
  await run("SELECT repeat('x', 4096) FROM range(1000000000000)", /^Only the first 1[3-6]\d,\d+ /);
  await awaitNoQuery();
});

test("ranges that do not come unasked are offered", async () => {
  const holdRanges = (route) => /min\(/.test(route.request().postData()) || route.continue();
  await page.route("**/api/query", holdRanges);
  await page.getByLabel("Filter").fill("sst/sst_2023.nc");
  await page.locator(".rows button").first().click();
  await see(".source button", "Find ranges");
  await page.unroute("**/api/query", holdRanges);
  await press("Find ranges (reads all the data)");
  await see(".picks", / to -?\d/);
});

test("an error stands beside its place", async () => {
  const cases = [
    ["SELECT lat,\n  7 / 2, nope\nFROM 'sst/*.nc'", "nope", 2],
    [`SELECT 'nope', ${"1 + ".repeat(60)} nope, ${"1 + ".repeat(60)} 1`, "nope", 1],
    ["SELECT 1\n\nFROM t WHERE WHERE\n1", "WHERE", 3],
    ["SELECT 1\nFROM 'absent.nc'\nLIMIT 1", "absent.nc", 2],
  ];
  for (const [sql, word, line] of cases) {
    await run(sql, "Failed");
    assert.equal((await page.locator(".fault").allTextContents()).join(""), word);
    const above = await page
      .locator(".cm-content > .problem")
      .evaluate((note) => note.previousSibling.textContent);
    assert.equal(above, sql.split("\n")[line - 1]);
    await shoot("error");
  }
});

test("completion", async () => {
  await choose("argo/*.nc");
  for (const [typed, offered] of [
    ["SELECT PLATF", "PLATFORM_NUMBER"],
    ["FROM 'ss", "sst/sst_2024.nc"],
    ["FROM read_n", "read_netcdf"],
  ]) {
    await write(typed);
    await editor.press("Control+Space");
    await see(".cm-tooltip-autocomplete", offered);
    await editor.press("Escape");
  }
});

test("progress and cancelling", async () => {
  await run(ENDLESS, /Running · /);
  await press("Cancel");
  await see("[role=status]", "Cancelled");
  await awaitNoQuery();
  await run(
    "SELECT CASE WHEN range < 900000 THEN hash(range) ELSE error('late') END FROM range(1000000)",
    "Failed",
  );
});

test("downloads and code", async () => {
  await write(`SELECT 'it''s "$HOME" \\' AS a,\n 1.5::DOUBLE AS lon, 2.5::DOUBLE AS lat;`);
  const save = async (format) => {
    await page.getByLabel("Format").selectOption(format);
    const [file] = await Promise.all([page.waitForEvent("download"), press("Download")]);
    return readFileSync(await file.path(), "latin1");
  };
  const csv = await save("csv");
  assert.equal(csv, `a,lon,lat\n"it's ""$HOME"" \\",1.5,2.5\n`);
  const code = async (language) => {
    await press(`Copy as ${language}`);
    const text = await page.getByLabel("Code").inputValue();
    await press("Close");
    return text;
  };
  const options = { encoding: "utf8", stdio: "pipe", env: { ...process.env, no_proxy: "*" } };
  assert.equal(execFileSync("sh", ["-c", await code("curl")], options), csv);
  assert.match(execFileSync(PYTHON, ["-c", await code("Python")], options), /it's "\$HOME" \\/);
  await write("SELECT time, lat, lon, sst FROM 'sst/*.nc' LIMIT 100");
  assert.match(await save("geoparquet"), /^PAR1/);
  assert.match(await save("nd_netcdf"), /^.HDF/);
  await write("-- the plan\nexplain SELECT 1; -- done");
  assert.match(await save("csv"), /^plan_type,plan\n/);
  await write("/* SELECT */ INSERT INTO t VALUES (1)");
  await press("Download");
  await page.getByText("Only a query can be downloaded").waitFor();
});

test("the admin's side", async () => {
  await page.goto(`${URL}/admin`);
  await logIn("beacon-admin", "wrong");
  await see(".login .problem", /\w/);
  await logIn("beacon-admin", PASSWORD);
  const part = (name) => page.getByRole("region", { name, exact: true });
  const shows = (name, hasText) => part(name).filter({ hasText }).waitFor();

  await part("Upload")
    .getByLabel("Files")
    .setInputFiles({ name: "a&b.csv", mimeType: "text/csv", buffer: Buffer.from("n\n41\n") });
  await submit(part("Upload"), { Folder: "new/" }, "Upload");
  await shows("Upload", "Stored 1 file");
  await submit(part("Tables"), { Name: "floats", "Folder or glob": "argo/" }, "Create table");
  await shows("Tables", "floatsDrop");
  await submit(
    part("Crawlers"),
    { Name: "c", Folder: "new/", "Every (optional)": "10m" },
    "Create crawler",
  );
  await press("Run", part("Crawlers"));
  await shows("Tables", "newDrop");
  await submit(part("Roles"), { Name: "ocean" }, "Create role");
  await shows("Roles", "ocean");
  await submit(part("Roles"), { Role: "ocean", Target: "argo/**" }, "Add rule");
  await shows("Roles", "argo/**");
  await submit(part("Users"), { Name: `o"neil`, Password: "it's é" }, "Create user");
  await shows("Users", `o"neil`);
  await submit(part("Users"), { User: `o"neil`, Role: "ocean" }, "Give role");
  await shows("Users", "ocean ×");

  const device = {
    Authorization: `Basic ${btoa(`beacon-admin:${PASSWORD}`)}`,
    dbms: "lab",
    table: "oven",
  };
  assert.ok(
    (await fetch(URL, { method: "PUT", headers: device, body: '[{"null": 1}, {"null": 2}]' })).ok,
  );
  await shows("Ingestion", "lab.oven2");
  await press("Run", part("Crawlers"));
  await shows("Tables", "lab.ovenDrop");

  const headers = { "Content-Type": "application/json" };
  const endless = fetch(`${URL}/api/query`, {
    method: "POST",
    headers,
    body: JSON.stringify({ sql: ENDLESS }),
  });
  await shows("Running queries", ENDLESS);
  await shoot("admin");
  await press("Cancel", part("Running queries"));
  assert.match(await (await endless).text(), /super-user/);

  await press("Log out");
  await page.getByRole("link", { name: "Explore" }).click();
  await press("Log in");
  await logIn(`o"neil`, "it's é");
  await choose("floats");
  await run("SELECT n + 1 FROM new");
  assert.deepEqual(await firstRow(), ["42"]);
  await choose("lab.oven");
  await run(null, /^2 rows/);
  assert.equal((await firstRow()).at(-1), "1");
});

test("100,000 datasets and millions of rows, behind a login and a base path", async () => {
  await page.goto(LARGE_URL);
  await logIn("beacon-admin", PASSWORD);
  await page.getByPlaceholder("Filter 100,000 datasets").waitFor();
  await see(".source", "The columns are the first file's");
  await press("Find ranges (reads all the data)");
  await see(".picks", "1 to 1");
  const toEnd = (selector) =>
    page.locator(`${selector} .scroller`).evaluate((view) => (view.scrollTop = view.scrollHeight));
  await toEnd(".sources");
  await see(".rows button", "39/2499.csv");
  await choose("27/0123.csv");
  await run(
    "SELECT range / 3000.0 AS lon, 80 * sin(range) AS lat, range AS n FROM range(1000000)",
    /^1,000,000 rows/,
  );
  await toEnd(".grid");
  await see(".grid td", /^999999$/);
  const last = await page.locator(".grid tr").last().boundingBox();
  assert.ok(last.y + last.height <= page.viewportSize().height);
  assert.ok((await page.locator("*").count()) < 1000);
  await press("Map");
  await seeColours(10000);
  await press("Table");
  await run("FROM range(1000000000000)", /^Only the first 2,/);
});
