#include "store/xml.h"

#include <expat.h>
#include <limits.h>
#include <string.h>

#include "base/buffer.h"
#include "base/library.h"

// clang-format off
#define SYMBOLS(X) \
    X(XML_ParserCreate) X(XML_ParserFree) X(XML_SetUserData) X(XML_SetElementHandler) \
    X(XML_SetCharacterDataHandler) X(XML_Parse) X(XML_GetErrorCode) X(XML_ErrorString)
// clang-format on
LIBRARY_DEFINE(expat, SYMBOLS)

typedef struct {
    Arena *arena;
    Xml *open;
    Buffer text; /* its failure stands for any lack of memory */
} Builder;

static const char **copy_attributes(Arena *arena, const char **attributes) {
    size_t count = 0;
    while (attributes[count]) count++;
    const char **copy = ARENA_NEW(arena, const char *, count + 1);
    for (size_t i = 0; copy && i < count; i++)
        if (!(copy[i] = arena_strdup(arena, attributes[i]))) return NULL;
    return copy;
}

static void open_element(void *context, const char *name, const char **attributes) {
    Builder *builder = context;
    Xml *element = ARENA_NEW(builder->arena, Xml, 1);
    if (!element || !(element->name = arena_strdup(builder->arena, name)) ||
        !(element->attributes = copy_attributes(builder->arena, attributes)))
        builder->text.failed = true;
    if (!element || builder->text.failed) return;
    element->parent = builder->open;
    element->next = builder->open->children;
    builder->open->children = element;
    builder->open = element;
    builder->text.size = 0;
}

static void close_element(void *context, const char *name) {
    (void)name;
    Builder *builder = context;
    if (builder->text.failed) return;
    builder->open->text = arena_strdup(builder->arena, buffer_text(&builder->text));
    builder->text.failed |= !builder->open->text;
    builder->open = builder->open->parent;
    builder->text.size = 0;
}

static void add_text(void *context, const char *text, int length) {
    buffer_append(&((Builder *)context)->text, text, (size_t)length);
}

Status xml_parse(const void *bytes, size_t size, Arena *arena, const Xml **out, Error *err) {
    TRY(expat_load(err));
    Xml *document = ARENA_NEW(arena, Xml, 1);
    XML_Parser parser = document ? expat.XML_ParserCreate(NULL) : NULL;
    if (!parser) return error_nomem(err);
    Builder builder = {.arena = arena, .open = document};
    expat.XML_SetUserData(parser, &builder);
    expat.XML_SetElementHandler(parser, open_element, close_element);
    expat.XML_SetCharacterDataHandler(parser, add_text);
    Status st = expat.XML_Parse(parser, bytes, (int)MIN(size, INT_MAX), true) == XML_STATUS_OK
                    ? buffer_status(&builder.text, err)
                    : error_set(err, ST_CORRUPT, "bad XML: %s",
                                expat.XML_ErrorString(expat.XML_GetErrorCode(parser)));
    *out = st ? NULL : document->children;
    buffer_free(&builder.text);
    expat.XML_ParserFree(parser);
    return st;
}

const Xml *xml_child(const Xml *element, const char *name) {
    const Xml *child = element ? element->children : NULL;
    while (child && strcmp(child->name, name) != 0) child = child->next;
    return child;
}

const char *xml_text(const Xml *element, const char *name) {
    const Xml *child = xml_child(element, name);
    return child ? child->text : "";
}

const char *xml_attribute(const Xml *element, const char *name) {
    for (const char **pair = element->attributes; *pair; pair += 2)
        if (!strcmp(pair[0], name)) return pair[1];
    return "";
}
