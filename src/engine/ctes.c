#include "engine/ctes.h"

#include <strings.h>

#include "engine/sides.h"
#include "engine/tree.h"

enum { MOST_COPIES = 16 };

typedef struct {
    const char *name;
    json_t *nodes[MOST_COPIES];
    size_t count, definitions;
    bool is_refused;
} Uses;

typedef struct {
    Early *early;
    size_t copies;
    Status status;
} Inlining;

static bool find_uses(json_t *node, void *context) {
    Uses *uses = context;
    const json_t *list = ctes_of(node);
    for (size_t i = 0; i < json_array_size(list); i++)
        uses->definitions += !strcasecmp(json_text(json_array_get(list, i), "key"), uses->name);
    if (!names_cte(node) || strcasecmp(json_text(node, "table_name"), uses->name) != 0) return true;
    uses->is_refused |= uses->count == MOST_COPIES || json_count(node, "column_name_alias") ||
                        json_member(node, "sample");
    if (!uses->is_refused) uses->nodes[uses->count++] = node;
    return true;
}

static json_t *subquery_of(const json_t *cte, const char *alias) {
    const json_t *definition = json_member(cte, "value");
    return json_pack("{s:s,s:s,s:O,s:o}", "type", "SUBQUERY", "alias", alias, "column_name_alias",
                     json_member(definition, "aliases"), "subquery",
                     json_deep_copy(json_member(definition, "query")));
}

static Status inline_cte(Inlining *inlining, json_t *owner, size_t position) {
    Early *early = inlining->early;
    json_t *list = ctes_of(owner), *cte = json_array_get(list, position);
    Uses earlier = {.name = json_text(cte, "key")}, uses = earlier;
    for (size_t i = 0; i < position; i++) tree_walk(json_array_get(list, i), find_uses, &earlier);
    tree_walk(owner, find_uses, &uses);
    if (earlier.count || uses.definitions != 1 || uses.is_refused || !uses.count ||
        (inlining->copies += uses.count) > MOST_COPIES)
        return ST_UNSUPPORTED;
    json_t *alone = subquery_of(cte, uses.name);
    if (!session_keep_json(early->session, alone)) return error_nomem(early->err);
    Side side;
    TRY(side_read(early, alone, &side));
    if (uses.count > 1 && !side_gives_same_rows(&side)) return ST_UNSUPPORTED;
    for (size_t i = 0; i < uses.count; i++)
        if (!tree_replace(uses.nodes[i], subquery_of(cte, source_name(uses.nodes[i]))))
            return error_nomem(early->err);
    json_array_remove(list, position);
    return ST_OK;
}

static bool visit_query(json_t *node, void *context) {
    Inlining *inlining = context;
    for (size_t i = 0; !inlining->status && i < json_array_size(ctes_of(node));) {
        Status st = inline_cte(inlining, node, i);
        if (st == ST_NOMEM || st == ST_CANCELLED) inlining->status = st;
        i += st != ST_OK;
    }
    return true;
}

Status ctes_inline(Early *early, json_t *statement) {
    Inlining inlining = {early, 0, ST_OK};
    if (!tree_has(statement, is_recursive)) tree_walk(statement, visit_query, &inlining);
    return inlining.status;
}
