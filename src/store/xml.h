/* xml.h: a document as a tree of elements, without mixed content. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Xml Xml;
struct Xml {
    const char *name, *text;
    const char **attributes;       /* names and values in turn, then NULL */
    Xml *parent, *children, *next; /* siblings are in reverse order */
};

/* *out is the root element, and dies with arena. */
Status xml_parse(const void *bytes, size_t size, Arena *arena, const Xml **out, Error *err);
/* Both accept NULL. If there is no such child, one gives NULL and the other "". */
const Xml *xml_child(const Xml *element, const char *name);
const char *xml_text(const Xml *element, const char *name);
/* "" if there is no such attribute. */
const char *xml_attribute(const Xml *element, const char *name);
