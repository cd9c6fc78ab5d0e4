/* Comparisons that mean more when the column turns out to be text: with a quality flag written as
 * a number, and with a date, where the text is a time in a calendar that no timestamp holds. */
#include "base/json.h"
#include "query/dialect/dialect.h"
#include "query/dialect/instant.h"

#define LESS "COMPARE_LESSTHAN"
#define AT_MOST "COMPARE_LESSTHANOREQUALTO"
#define GREATER "COMPARE_GREATERTHAN"
#define AT_LEAST "COMPARE_GREATERTHANOREQUALTO"
#define EQUAL "COMPARE_EQUAL"
#define UNEQUAL "COMPARE_NOTEQUAL"

/* A comparison of any shape as tests of one subject. */
typedef struct {
    json_t *subject;
    json_t *literals;     /* an array */
    const char *signs[2]; /* of the first literal, and of the others */
} Tests;

static const char *mirror(const char *sign) {
    static const char *const order[] = {LESS, AT_MOST, AT_LEAST, GREATER};
    for (size_t i = 0; i < COUNT_OF(order); i++)
        if (!strcmp(sign, order[i])) return order[COUNT_OF(order) - 1 - i];
    return sign;
}

/* A column, perhaps inside functions that keep its type. It is copied, so it holds nothing else. */
static bool is_subject(const json_t *node) {
    if (!json_has(node, "class", "FUNCTION")) return json_has(node, "class", "COLUMN_REF");
    size_t count = json_count(node, "children");
    bool keeps_type = count == 1 ? words_have("min max", node_function(node))
                                 : count == 2 && *constant_type(node_argument(node, 0)) &&
                                       words_have("pharos_date_trunc*", node_function(node));
    return keeps_type && !json_member(node, "filter") &&
           !json_count(json_member(node, "order_bys"), "orders") &&
           is_subject(node_argument(node, count - 1));
}

static Tests tests_of(json_t *node) {
    const char *sign = json_text(node, "type");
    json_t *left = json_object_get(node, "left"), *right = json_object_get(node, "right");
    if (json_has(node, "class", "BETWEEN"))
        return (Tests){
            json_object_get(node, "input"),
            json_pack("[O,O]", json_object_get(node, "lower"), json_object_get(node, "upper")),
            {AT_LEAST, AT_MOST}};
    if (words_have("COMPARE_IN COMPARE_NOT_IN", sign)) {
        json_t *literals = json_shallow(json_object_get(node, "children"));
        json_array_remove(literals, 0);
        bool is_in = !strcmp(sign, "COMPARE_IN");
        sign = is_in ? EQUAL : UNEQUAL;
        return (Tests){node_argument(node, 0), literals, {sign, sign}};
    }
    if (!left || strstr(sign, "DISTINCT")) return (Tests){0};
    if (is_subject(left)) return (Tests){left, json_pack("[O]", right), {sign}};
    return (Tests){right, json_pack("[O]", left), {mirror(sign)}};
}

/* A digit in quotes compares as before with every type of number, and as text with text. */
static void quote_digits(const Tests *tests, Edits *edits) {
    size_t index;
    json_t *literal;
    json_array_foreach(tests->literals, index, literal) {
        json_int_t value = json_integer_value(constant_value(literal));
        if (strcmp(constant_type(literal), "INTEGER") != 0 || value < 0 || value > 9) return;
    }
    json_array_foreach(tests->literals, index, literal) {
        char digit[2] = {(char)('0' + json_integer_value(constant_value(literal)))};
        node_replace(edits, literal, node_text(digit));
    }
}

/* Whether comparing the text as it was written is already right for a calendar column. */
static bool is_right_as_written(const char *sign, const Instant *instant) {
    if (instant->is_typed || instant->is_loose) return false;
    return !strcmp(instant->plain, instant->full) ||
           (strlen(instant->plain) == DATE_LENGTH && words_have(LESS " " AT_LEAST, sign));
}

static json_t *compare_text(const char *sign, json_t *subject, const char *text) {
    return node_compare(sign, node_cast(json_deep_copy(subject), "VARCHAR"), node_text(text));
}

static json_t *is_calendar_text(json_t *subject) {
    return node_call("regexp_matches", NODES(node_cast(json_deep_copy(subject), "VARCHAR"),
                                             node_text("^[0-9]{4}-..-..T[0-9:.]*$")));
}

/* Text with a T is held against the full spelling, and other text against the plain one, so that
 * ordinary text compares as ever. The first operand alone is a bound that prunes. */
static json_t *test_order(const char *sign, json_t *subject, const Instant *instant) {
    json_t *full = compare_text(sign, subject, instant->full);
    if (instant->is_loose)
        return node_case(is_calendar_text(subject), full,
                         compare_text(sign, subject, instant->plain));
    if (strcmp(instant->plain, instant->full) >= 0) return full;
    bool is_upper = words_have(LESS " " AT_MOST, sign);
    json_t *plain = compare_text(sign, subject, instant->plain);
    json_t *other_spelling = compare_text(is_upper ? AT_LEAST : LESS, subject, instant->day);
    return is_upper ? node_and(NODES(full, node_or(NODES(other_spelling, plain))))
                    : node_and(NODES(plain, node_or(NODES(other_spelling, full))));
}

/* The tests as they are for text, or NULL unless all are of instants and some need it. */
static json_t *test_as_text(const Tests *tests, Edits *edits) {
    bool is_list = words_have(EQUAL " " UNEQUAL, tests->signs[0]), is_needed = false,
         needs_calendar = false;
    json_t *test =
        is_list ? node_operator(strcmp(tests->signs[0], EQUAL) ? "COMPARE_NOT_IN" : "COMPARE_IN",
                                node_cast(json_deep_copy(tests->subject), "VARCHAR"))
                : node_and(json_array());
    json_t *operands = json_member(test, "children");
    size_t i = 0;
    for (Instant instant; instant_of(json_array_get(tests->literals, i), &instant); i++) {
        const char *sign = tests->signs[i > 0];
        is_needed |= !is_right_as_written(sign, &instant);
        needs_calendar |= instant.needs_calendar;
        edits->failed |=
            is_list
                ? json_array_append_new(operands, node_text(instant.plain)) ||
                      json_array_append_new(operands, node_text(instant.full))
                : json_array_append_new(operands, test_order(sign, tests->subject, &instant)) != 0;
    }
    if (needs_calendar)
        test = node_case(
            is_calendar_text(tests->subject),
            node_call("error",
                      NODES(node_text("the time is text, whose months may have any length; near "
                                      "the end of one, write the time in UTC"))),
            test);
    if (is_needed && i == json_array_size(tests->literals)) return test;
    json_decref(test);
    return NULL;
}

static void compare_instants(json_t *node, const Tests *tests, Edits *edits) {
    json_t *as_text = test_as_text(tests, edits);
    if (!as_text) return;
    json_t *is_text = node_has_type(json_deep_copy(tests->subject), "VARCHAR");
    /* The branch that is not taken must bind too. */
    node_replace(edits, tests->subject,
                 node_retype(node_inner(tests->subject), "VARCHAR", "TIMESTAMP"));
    node_replace(edits, node, node_case(is_text, as_text, node_inner(node)));
}

/* For a row IN a subquery, the engine gives NULL wherever either side has one, even if another
 * column differs. */
static void refuse_unknown_row(json_t *test, Edits *edits) {
    if (!is_subquery(test) || strcmp(node_function(json_member(test, "child")), "row") != 0) return;
    json_t *refusal = node_call(
        "error", NODES(node_text("NOT IN of several columns has met a NULL; use NOT EXISTS")));
    node_replace(edits, test,
                 json_pack("{s:s,s:s,s:o}", "class", "OPERATOR", "type", "OPERATOR_COALESCE",
                           "children", NODES(node_inner(test), refusal)));
}

void rewrite_comparison(json_t *node, Edits *edits) {
    if (json_has(node, "type", "OPERATOR_NOT")) refuse_unknown_row(node_argument(node, 0), edits);
    Tests tests = tests_of(node);
    if (tests.subject && is_subject(tests.subject)) {
        quote_digits(&tests, edits);
        compare_instants(node, &tests, edits);
    }
    json_decref(tests.literals);
}

static void let_prune(json_t *operand, Edits *edits) {
    const char *unit = json_string_value(constant_value(node_argument(operand, 0)));
    if (!unit || !words_have("date_trunc datetrunc", node_function(operand)) ||
        !words_have("year quarter month week day hour minute second", unit))
        return;
    edits->changed = true;
    edits->failed |= json_object_set_new(operand, "function_name",
                                         json_string("pharos_date_trunc_pruning")) != 0;
}

void prepare_filter(json_t *node, Edits *edits) {
    const char *type = json_text(node, "type");
    for (size_t i = 0; !strcmp(type, "CONJUNCTION_AND") && i < json_count(node, "children"); i++)
        prepare_filter(json_item(node, "children", i), edits);
    if (!words_have(LESS " " AT_MOST " " GREATER " " AT_LEAST " " EQUAL " COMPARE_BETWEEN", type))
        return;
    let_prune(json_member(node, "input"), edits);
    let_prune(json_member(node, "left"), edits);
    let_prune(json_member(node, "right"), edits);
}
