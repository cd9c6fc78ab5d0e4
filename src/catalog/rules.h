/* rules.h: what a user's roles grant and deny.
 * A user is {name, hash, roles}, a role {name, grants, denies}, and a rule
 * {privilege, target_type, target_value}, where target_type is "all", "table" or "path" for SELECT,
 * and "database" for INSERT. */
#pragma once

#include "catalog/catalog.h"

/* Zeroed, they allow everything. */
typedef struct {
    json_t *grants, *denies;
} Rules;

/* The rules of a user's roles as they stand now. An unknown user has none, and may read nothing.
 * Call rules_free afterwards, also on failure. */
Status rules_load(Catalog *catalog, const char *user, Rules *out, Error *err);
void rules_free(Rules *rules);

bool rules_grant_all(const Rules *rules);
bool rules_grant_table(const Rules *rules, const char *name);
bool rules_deny_table(const Rules *rules, const char *name);
bool rules_grant_path(const Rules *rules, const char *path);
bool rules_deny_path(const Rules *rules, const char *path);
/* Whether rows may be sent to a database. No rule about reading has a say in it. */
bool rules_allow_insert(const Rules *rules, const char *database);

/* A rule's glob as the store spells paths, without "./" or doubled and outer slashes. */
Status rule_path_normalize(const char *glob, Arena *arena, const char **out, Error *err);
