import { adminView } from "./admin";
import { Refusal, base, login, send } from "./api";
import { box, button, element, fill, form, labelled } from "./dom";
import { Explorer } from "./explore";
import "./style.css";

const ADMIN_HINT =
  "Log in as the super-user. Unless they were set, its name is beacon-admin, " +
  "and the server printed its password at its first start.";

const header = element("header");
const main = element("main");
let explorer = new Explorer();

function isRefused(error: unknown, status: number): boolean {
  return error instanceof Refusal && error.status === status;
}

async function logIn(name: string, password: string): Promise<void> {
  Object.assign(login, { name, password });
  try {
    login.isAdmin = (await send("/api/admin/check")).ok;
  } catch (error) {
    login.isAdmin = false;
    if (isRefused(error, 403)) return; // a reader
    login.name = login.password = "";
    throw error;
  }
}

function logOut(): void {
  Object.assign(login, { name: "", password: "", isAdmin: false });
  explorer = new Explorer();
  void show();
}

function showLogin(reason: string): void {
  const name = element("input", { required: true, autocomplete: "username" });
  const password = element("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const fields = [element("p", {}, reason), labelled("User", name), labelled("Password", password)];
  fill(
    main,
    box(
      "login",
      form(fields, "Log in", () => logIn(name.value, password.value).then(show)),
    ),
  );
  name.focus();
}

function link(text: string, path: string, isHere: boolean): HTMLElement {
  const onclick = (event: Event): void => {
    event.preventDefault(); // loading the page anew would forget the login
    history.pushState(null, "", base + path);
    void show();
  };
  return element("a", { href: base + path, onclick, className: isHere ? "chosen" : "" }, text);
}

async function show(): Promise<void> {
  const isAdminPage = location.pathname.startsWith(`${base}/admin`);
  fill(
    header,
    element("h1", {}, "Pharos"),
    link("Explore", "/", !isAdminPage),
    link("Admin", "/admin", isAdminPage),
    element("a", { href: `${base}/swagger`, target: "_blank" }, "API"),
    element("span", { className: "status" }, login.name),
    login.name
      ? button("Log out", logOut)
      : button("Log in", () => showLogin("Log in to see what your roles allow.")),
  );
  if (isAdminPage && login.isAdmin) return fill(main, adminView());
  if (isAdminPage) return showLogin(ADMIN_HINT);
  fill(main, explorer.view);
  const needsLogin = await send("/api/default-table").then(
    () => false,
    (error) => isRefused(error, 401),
  );
  return needsLogin ? showLogin("This server needs a login.") : explorer.load();
}

document.body.append(header, main);
onpopstate = show;
void show();
