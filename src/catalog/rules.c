#include "catalog/rules.h"

#include <limits.h>

Status rules_load(Catalog *catalog, const char *user, Rules *out, Error *err) {
    *out = (Rules){json_array(), json_array()};
    json_t *record = catalog_get(catalog, RECORD_USER, user);
    json_t *roles = json_object_get(record, "roles");
    bool failed = !out->grants || !out->denies;
    for (size_t i = 0; !failed && i < json_array_size(roles); i++) {
        json_t *role = catalog_get(catalog, RECORD_ROLE, string_text(json_array_get(roles, i)));
        failed = role && (json_array_extend(out->grants, json_object_get(role, "grants")) ||
                          json_array_extend(out->denies, json_object_get(role, "denies")));
        json_decref(role);
    }
    json_decref(record);
    return failed ? error_nomem(err) : ST_OK;
}

void rules_free(Rules *rules) {
    json_decref(rules->grants);
    json_decref(rules->denies);
}

typedef bool Covers(const char *target, const char *name);

static bool any_rule(const json_t *rules, const char *type, Covers *covers, const char *name) {
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        if (json_has(rule, "target_type", "all")) return true;
        if (json_has(rule, "target_type", type) && covers(json_text(rule, "target_value"), name))
            return true;
    }
    return false;
}

static bool is_same(const char *target, const char *name) {
    return !strcmp(target, name);
}

/* A rule covers what lies below a folder that it names outright, or below a dataset that it
 * matches. Other wildcards stay within their level, as they do in a query. */
static bool covers_path(const char *glob, const char *path) {
    if (glob_match(glob, path)) return true;
    const char *last = strrchr(glob, '/');
    bool names_folder = !strpbrk(last ? last : glob, "*?");
    char above[PATH_MAX];
    for (const char *end = path; (end = strchr(end + 1, '/')) && end - path < PATH_MAX;) {
        *(char *)mempcpy(above, path, (size_t)(end - path)) = '\0';
        if ((names_folder || format_of_path(above)) && glob_match(glob, above)) return true;
    }
    return false;
}

bool rules_grant_all(const Rules *rules) {
    return !rules->grants || any_rule(rules->grants, "all", is_same, "");
}

bool rules_grant_table(const Rules *rules, const char *name) {
    return !rules->grants || any_rule(rules->grants, "table", is_same, name);
}

bool rules_deny_table(const Rules *rules, const char *name) {
    return any_rule(rules->denies, "table", is_same, name);
}

bool rules_grant_path(const Rules *rules, const char *path) {
    return !rules->grants || (*path && any_rule(rules->grants, "path", covers_path, path));
}

bool rules_deny_path(const Rules *rules, const char *path) {
    return *path && any_rule(rules->denies, "path", covers_path, path);
}

static bool names_database(const json_t *rules, const char *database) {
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        if (json_has(rule, "privilege", "INSERT") &&
            !strcasecmp(json_text(rule, "target_value"), database))
            return true;
    }
    return false;
}

bool rules_allow_insert(const Rules *rules, const char *database) {
    return names_database(rules->grants, database) && !names_database(rules->denies, database);
}

Status rule_path_normalize(const char *glob, Arena *arena, const char **out, Error *err) {
    char *normal = arena_alloc(arena, strlen(glob) + 1, 1), *to = normal;
    if (!normal) return error_nomem(err);
    const char *scheme = strstr(glob, "://"), *at = scheme ? scheme + 3 : glob;
    to = mempcpy(to, glob, (size_t)(at - glob));
    char *start = to;
    for (size_t length; *at; at += length + (at[length] == '/')) {
        length = strcspn(at, "/");
        if (length == 2 && !strncmp(at, "..", 2))
            return error_set(err, ST_INVALID, "the path '%s' may not hold '..'", glob);
        if (!length || (length == 1 && *at == '.')) continue;
        if (to > start) *to++ = '/';
        to = mempcpy(to, at, length);
    }
    *to = '\0';
    *out = *normal ? normal : "**";
    return ST_OK;
}
