/* The web page of web/, whose bundled files lie in the program. */
#include "server/handlers.h"

#define EMBED(symbol, file)                                                            \
    __asm__(".pushsection .rodata\n" #symbol ": .incbin \"" WEB_BUNDLE "/" file "\"\n" \
            ".byte 0\n.popsection");                                                   \
    extern const char(symbol)[] __attribute__((visibility("hidden")))

EMBED(app_script, "app.js");
EMBED(app_style, "app.css");
EMBED(app_land, "land.json");

/* Each %s is the base path, which has no character that could leave an attribute. */
#define PAGE                                                                                  \
    "<!doctype html><html lang=en data-base='%s'><meta charset=utf-8><title>Pharos</title>\n" \
    "<meta name=viewport content='width=device-width'><link rel=icon href='data:,'>\n"        \
    "<link rel=stylesheet href='%s/assets/app.css'>\n"                                        \
    "<script type=module src='%s/assets/app.js'></script>\n"                                  \
    "<body><noscript>This page needs JavaScript.</noscript>\n"

Status handle_home(Request *request, Error *err) {
    const char *base = request->server->base_path;
    reply_header(request, "Content-Type", "text/html; charset=utf-8");
    /* The editor adds a style sheet of its own. */
    reply_header(request, "Content-Security-Policy",
                 "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
                 "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
                 "frame-ancestors 'none'");
    buffer_printf(&request->reply.body, PAGE, base, base, base);
    return buffer_status(&request->reply.body, err);
}

Status handle_asset(Request *request, Error *err) {
    static const struct {
        const char *name, *media_type, *text;
    } assets[] = {{"app.js", "text/javascript", app_script},
                  {"app.css", "text/css", app_style},
                  {"land.json", "application/json", app_land}};
    for (size_t i = 0; i < COUNT_OF(assets); i++) {
        if (strcmp(request->captured, assets[i].name) != 0) continue;
        reply_text(request, assets[i].media_type, assets[i].text);
        return buffer_status(&request->reply.body, err);
    }
    return error_set(err, ST_NOT_FOUND, "No such file");
}
