/* The viewer of /openapi.json, and an admin interface that replaces ours. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/handlers.h"

/* Text from the document and from replies only ever becomes textContent. %s is the base path, which
 * has no character that could leave the string. */
#define VIEWER                                                                                     \
    "<!doctype html><html lang=en><meta charset=utf-8><title>Pharos HTTP API</title>\n"            \
    "<meta name=viewport content='width=device-width'>\n"                                          \
    "<style>:root{color-scheme:light dark}body{font:16px/1.5 system-ui;max-width:60em;"            \
    "margin:2em auto;padding:0 1em}details{border-top:1px solid #8884;padding:.4em 0}"             \
    "summary{cursor:pointer}code{margin-right:1em;font-weight:600}label,textarea{display:block;"   \
    "margin:.4em 0}input{margin-left:.5em}textarea{width:100%%;height:6em}"                        \
    "pre{max-height:24em;overflow:auto}</style>\n"                                                 \
    "<body><script>\n"                                                                             \
    "const base = '%s';\n"                                                                         \
    "const add = (parent, tag, more) =>\n"                                                         \
    "  parent.appendChild(Object.assign(document.createElement(tag), more));\n"                    \
    "const ask = (parent, name, type) => add(add(parent, 'label', {textContent: name}), 'input', " \
    "{type});\n"                                                                                   \
    "function show(path, method, operation, user, password) {\n"                                   \
    "  const box = add(document.body, 'details'), title = add(box, 'summary');\n"                  \
    "  add(title, 'code', {textContent: method + ' ' + path});\n"                                  \
    "  title.append(operation.summary);\n"                                                         \
    "  const inputs = operation.parameters.map(p => [p, ask(box, p.name + (p.required ? '' : ' "   \
    "(optional)'), 'text')]);\n"                                                                   \
    "  const content = operation.requestBody?.content, json = content?.['application/json'];\n"    \
    "  const body = json ? add(box, 'textarea', {value: JSON.stringify(json.example)})\n"          \
    "                    : content && ask(box, 'file', 'file');\n"                                 \
    "  const button = add(box, 'button', {textContent: 'Send'}), answer = add(box, 'pre');\n"      \
    "  button.onclick = async () => {\n"                                                           \
    "    let url = base + path, sent = json ? body.value : body?.files[0];\n"                      \
    "    const query = new URLSearchParams(), headers = json ? {'Content-Type': "                  \
    "'application/json'} : {};\n"                                                                  \
    "    for (const [p, {value}] of inputs)\n"                                                     \
    "      if (p.in == 'path') url = url.replace(`{${p.name}}`, encodeURIComponent(value));\n"     \
    "      else if (value) query.set(p.name, value);\n"                                            \
    "    if (content?.['multipart/form-data']) (sent = new FormData()).set('file', "               \
    "body.files[0]);\n"                                                                            \
    "    const login = new TextEncoder().encode(user.value + ':' + password.value);\n"             \
    "    if (user.value) headers.Authorization = 'Basic ' + "                                      \
    "btoa(String.fromCharCode(...login));\n"                                                       \
    "    try {\n"                                                                                  \
    "      const reply = await fetch(url + '?' + query, {method, headers, body: sent});\n"         \
    "      const blob = await reply.blob(), isText = !blob.size || "                               \
    "/^text|json/.test(blob.type);\n"                                                              \
    "      answer.textContent = reply.status + '\\n' + (isText ? await blob.slice(0, "             \
    "1e5).text()\n"                                                                                \
    "                                                  : `${blob.size} bytes of ${blob.type}`);\n" \
    "    } catch (error) { answer.textContent = error; }\n"                                        \
    "  };\n"                                                                                       \
    "}\n"                                                                                          \
    "fetch(base + '/openapi.json').then(reply => reply.json()).then(api => {\n"                    \
    "  add(document.body, 'h1', {textContent: document.title = api.info.title});\n"                \
    "  add(document.body, 'p', {textContent: api.info.description});\n"                            \
    "  const user = ask(document.body, 'User', 'text'), password = ask(document.body, "            \
    "'Password', 'password');\n"                                                                   \
    "  for (const [path, operations] of Object.entries(api.paths))\n"                              \
    "    for (const [method, operation] of Object.entries(operations))\n"                          \
    "      show(path, method.toUpperCase(), operation, user, password);\n"                         \
    "});\n"                                                                                        \
    "</script>\n"

Status handle_viewer(Request *request, Error *err) {
    reply_header(request, "Content-Type", "text/html; charset=utf-8");
    reply_header(request, "Content-Security-Policy",
                 "default-src 'none'; connect-src 'self'; script-src 'unsafe-inline'; "
                 "style-src 'unsafe-inline'; frame-ancestors 'none'");
    buffer_printf(&request->reply.body, VIEWER, request->server->base_path);
    return buffer_status(&request->reply.body, err);
}

Status handle_mcp(Request *request, Error *err) {
    return refuse(request, 501, error_set(err, ST_UNSUPPORTED, "MCP is not supported"));
}

static const char *media_type_of(const char *path) {
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".js", "text/javascript"},
        {".mjs", "text/javascript"},
        {".css", "text/css"},
        {".json", "application/json"},
        {".wasm", "application/wasm"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
        {".ico", "image/x-icon"},
        {".woff2", "font/woff2"},
    };
    const char *dot = strrchr(path, '.');
    for (size_t i = 0; dot && i < COUNT_OF(types); i++)
        if (!strcmp(dot, types[i][0])) return types[i][1];
    return "application/octet-stream";
}

static Status send_page(Request *request, const char *name, Error *err) {
    const char *path =
        arena_printf(&request->arena, "%s/%s", request->server->settings->web_ui_dir, name);
    int file = path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    struct stat info;
    if (file >= 0 && fstat(file, &info) == 0 && S_ISREG(info.st_mode)) {
        reply_header(request, "Content-Type", media_type_of(name));
        return request->sink.adopt(&request->sink, file, (uint64_t)info.st_size, err);
    }
    if (file >= 0) close(file);
    return error_set(err, ST_NOT_FOUND, "no admin interface is installed in BEACON_WEB_UI_DIR");
}

/* The interface has addresses of its own, for which there is no file. Hidden files stay hidden. */
Status handle_admin_page(Request *request, Error *err) {
    if (!request->server->settings->web_ui_dir) return handle_home(request, err);
    const char *name = request->captured;
    bool is_visible = *name != '.' && !strstr(name, "/.");
    if (is_visible && !send_page(request, name, err)) return ST_OK;
    return send_page(request, "index.html", err);
}
