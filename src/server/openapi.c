/* The OpenAPI 3.1 document, made from the table of routes. */
#include <strings.h>

#include "server/handlers.h"

static json_t *describe_parameter(const char *name, size_t length, const char *place,
                                  bool is_required) {
    return json_pack("{ss% ss sb s{ss}}", "name", name, length, "in", place, "required",
                     is_required, "schema", "type", "string");
}

static json_t *describe_parameters(const Route *route) {
    json_t *list = json_array();
    const char *brace = strchr(route->path, '{');
    if (brace)
        json_push(&list, describe_parameter(brace + 1, strcspn(brace + 1, "}"), "path", true));
    const char *names = route->parameters;
    for (RouteParameter next; route_next_parameter(&names, &next);)
        json_push(&list, describe_parameter(next.name, next.length, "query", next.is_required));
    return list;
}

static json_t *describe_body(const Route *route) {
    if (route->body == BODY_NONE) return NULL;
    if (route->body == BODY_FILE) {
        bool is_form = route->handle == handle_form_upload;
        return json_pack("{s{s{}}}", "content",
                         is_form ? "multipart/form-data" : "application/octet-stream");
    }
    return json_pack("{sb s{s{s{ss} so*}}}", "required", true, "content", "application/json",
                     "schema", "type", "object", "example", json_loads(route->example, 0, NULL));
}

static json_t *describe_operation(const Route *route) {
    bool is_admin = route->audience == FOR_ADMIN;
    // clang-format off
    return json_pack("{ss s[s] so so* s{s{ss} s{ss}} so}",
                     "summary", route->summary,
                     "tags", is_admin ? "admin" : "client",
                     "parameters", describe_parameters(route),
                     "requestBody", describe_body(route),
                     "responses",
                         "2XX", "description", "Success",
                         "default", "description", "A failure, with its cause",
                     "security", json_pack(is_admin ? "[{s[]}]" : "[{} {s[]}]", "basic"));
    // clang-format on
}

static json_t *describe_paths(void) {
    static const char *const methods[] = {"get", "post", "put", "delete"};
    json_t *paths = json_object();
    for (const Route *route = routes; route->path; route++) {
        if (!route->summary) continue;
        if (!json_object_get(paths, route->path))
            json_object_set_new(paths, route->path, json_object());
        for (size_t i = 0; i < COUNT_OF(methods); i++)
            if (!strcasecmp(methods[i], route->method))
                json_object_set_new(json_object_get(paths, route->path), methods[i],
                                    describe_operation(route));
    }
    return paths;
}

static json_t *describe_info(const Settings *settings) {
    json_t *contact = json_pack("{ss* ss* ss*}", "name", settings->api_contact_name, "url",
                                settings->api_contact_url, "email", settings->api_contact_email);
    json_t *license =
        json_pack("{ss ss* ss*}", "name", settings->api_license_name, "url",
                  settings->api_license_url, "identifier", settings->api_license_identifier);
    json_t *info =
        json_pack("{so so ss ss* sO* so*}", "title", json_from_bytes(settings->api_title),
                  "description", json_from_bytes(settings->api_description), "version",
                  PHAROS_VERSION, "termsOfService", settings->api_terms_of_service, "contact",
                  json_object_size(contact) ? contact : NULL, "license", license);
    json_decref(contact);
    return info;
}

Status handle_openapi(Request *request, Error *err) {
    const char *base_path = request->server->base_path;
    // clang-format off
    json_t *document = json_pack("{ss so s[{ss}] so s{s{s{ss ss}}}}",
                                 "openapi", "3.1.0",
                                 "info", describe_info(request->server->settings),
                                 "servers", "url", *base_path ? base_path : "/",
                                 "paths", describe_paths(),
                                 "components", "securitySchemes", "basic",
                                     "type", "http", "scheme", "basic");
    // clang-format on
    return reply_json(request, document, err);
}
