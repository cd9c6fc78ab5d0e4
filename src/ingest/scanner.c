#include "ingest/scanner.h"

#include "array/type.h"

/* Where a scanner goes on a fault, so that each of its loops stops. */
static const char nothing[1];

const char *scan_fault(Scanner *scanner, const char *at, const char *fault) {
    if (!scanner->fault) {
        scanner->fault = at == scanner->end ? "the text ends too soon" : fault;
        scanner->end = at;
    }
    return nothing;
}

static inline const char *skip_spaces(const char *at) {
    while ((uint8_t)*at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

/* The code of \uXXXX, or 0. */
static uint32_t code_unit(const char *at) {
    if (at[0] != '\\' || at[1] != 'u') return 0;
    uint32_t code = 0;
    for (int i = 2; i < 6; i++) {
        unsigned letter = (unsigned)((at[i] | 0x20) - 'a');
        if (!is_digit(at[i]) && letter > 5) return 0;
        code = code << 4 | (is_digit(at[i]) ? (unsigned)(at[i] - '0') : letter + 10);
    }
    return code;
}

/* Gives the length of the escape, or 0 if it is wrong. No store holds a NUL or half a pair. */
static size_t decode_escape(const char *at, uint32_t *code) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = at[1] ? strchr(letters, at[1]) : NULL;
    *code = letter ? (uint8_t)meanings[letter - letters] : code_unit(at);
    if (letter) return 2;
    if (*code >> 11 != 0xD800 >> 11) return *code ? 6 : 0;
    uint32_t low = code_unit(at + 6);
    if (*code >= 0xDC00 || low >> 10 != 0xDC00 >> 10) return 0;
    *code = 0x10000 + ((*code & 0x3FF) << 10 | (low & 0x3FF));
    return 12;
}

Span string_unescape(Span text, char *out) {
    char *to = out;
    for (const char *at = text.at; at < text.at + text.size;) {
        if (*at != '\\') {
            *to++ = *at++;
            continue;
        }
        uint32_t code;
        at += decode_escape(at, &code);
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *to++ = (char)(more ? 0xFF80 >> more | code >> 6 * more : code);
        while (more--) *to++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    }
    return (Span){out, (size_t)(to - out)};
}

/* From the opening quote to past the closing one. */
static inline const char *scan_string(Scanner *scanner, const char *at, Value *out) {
    const char *start = ++at;
    bool is_ascii = true;
    out->kind = VALUE_STRING;
    for (size_t step; *(at = skip_plain(at, scanner->end)) != '"'; at += step) {
        uint32_t code;
        if ((uint8_t)*at < ' ')
            return scan_fault(scanner, at, "a string holds a control character");
        if (*at == '\\') out->kind = VALUE_ESCAPED;
        if (!(step = *at == '\\' ? decode_escape(at, &code) : 1))
            return scan_fault(scanner, at, "an escape is wrong, or is \\u0000");
        is_ascii &= (uint8_t)*at < 0x80;
    }
    out->text = (Span){start, (size_t)(at - start)};
    if (is_ascii || text_is_utf8(start, out->text.size)) return at + 1;
    return scan_fault(scanner, start, "a string is not UTF-8");
}

static inline const char *scan_colon(Scanner *scanner, const char *at) {
    at = skip_spaces(at);
    return *at == ':' ? skip_spaces(at + 1) : scan_fault(scanner, at, "expected :");
}

static const char *scan_key(Scanner *scanner, const char *at, Span *key) {
    if (*at != '"') return scan_fault(scanner, at, "expected a key in double quotes");
    Value name = {0};
    at = scan_string(scanner, at, &name);
    *key = name.text;
    return scan_colon(scanner, at);
}

static const char *scan_word(Scanner *scanner, const char *at, ValueKind *kind) {
    const char *word = *at == 't' ? "true" : *at == 'f' ? "false" : "null";
    *kind = *word == 'n' ? VALUE_NULL : VALUE_BOOLEAN;
    return strncmp(at, word, strlen(word)) ? scan_fault(scanner, at, "expected a value")
                                           : at + strlen(word);
}

static const char *scan_nested(Scanner *scanner, const char *at, int depth);

const char *scan_value(Scanner *scanner, const char *at, int depth, Value *out) {
    if (is_digit(*at) || *at == '-') return scan_number(scanner, at, out);
    *out = (Value){.kind = VALUE_NESTED};
    if (*at == '"') return scan_string(scanner, at, out);
    const char *end = *at == '{' || *at == '[' ? scan_nested(scanner, at, depth + 1)
                                               : scan_word(scanner, at, &out->kind);
    out->text = (Span){at, scanner->fault ? 0 : (size_t)(end - at)};
    return end;
}

static const char *scan_nested(Scanner *scanner, const char *at, int depth) {
    if (depth > MOST_VALUE_DEPTH)
        return scan_fault(scanner, at, "a value is nested more than 256 deep");
    char closer = *at == '{' ? '}' : ']';
    if (*skip_spaces(at + 1) == closer) return skip_spaces(at + 1) + 1;
    do {
        Value item;
        at = skip_spaces(at + 1);
        if (closer == '}') at = scan_key(scanner, at, &item.text);
        at = skip_spaces(scan_value(scanner, at, depth, &item));
    } while (*at == ',');
    return *at == closer ? at + 1
                         : scan_fault(scanner, at, "expected a comma or a closing bracket");
}

Scanner scanner_over(Span text) {
    return (Scanner){.start = text.at, .at = text.at, .end = text.at + text.size};
}

bool scanner_next_row(Scanner *scanner) {
    const char *at = skip_spaces(scanner->at);
    if (scanner->in_array && *at != ']') {
        at = *at == ',' ? skip_spaces(at + 1) : scan_fault(scanner, at, "expected , or ]");
    } else {
        at += scanner->in_array;
        for (;; at++) {
            at = skip_spaces(at);
            if (!strncmp(at, "\xEF\xBB\xBF", 3))
                at += 2; /* as Windows editors begin a file */
            else if (*at == '[' && *skip_spaces(at + 1) == ']')
                at = skip_spaces(at + 1);
            else if (*at != ',')
                break;
        }
        if (at == scanner->end) return false;
        if ((scanner->in_array = *at == '[')) at = skip_spaces(at + 1);
    }
    scanner->at = *at == '{' ? at + 1 : scan_fault(scanner, at, "expected an object");
    return !scanner->fault;
}

bool scanner_next_member(Scanner *scanner, bool is_first, Span *key, Value *value) {
    const char *at = skip_spaces(scanner->at);
    if (*at == '}') {
        scanner->at = at + 1;
        return false;
    }
    if (!is_first)
        at = *at == ',' ? skip_spaces(at + 1) : scan_fault(scanner, at, "expected , or }");
    scanner->at = scan_value(scanner, scan_key(scanner, at, key), 0, value);
    return !scanner->fault;
}

Lead lead_of_member(const char *before, Value value) {
    bool is_quoted = value.kind == VALUE_STRING || value.kind == VALUE_ESCAPED;
    Lead lead = {.text = {before, (size_t)(value.text.at - before) - is_quoted}};
    size_t size = MIN(lead.text.size, sizeof lead.mask);
    memcpy(&lead.first_word, before, size);
    memset(&lead.mask, 0xFF, size);
    return lead;
}

Status scanner_status(const Scanner *scanner, Error *err) {
    if (!scanner->fault) return ST_OK;
    size_t line = 1, column = 1;
    for (const char *at = scanner->start; at < scanner->end; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xC0) != 0x80);
    }
    return error_set(err, ST_INVALID, "not valid JSON: line %zu, column %zu: %s", line, column,
                     scanner->fault);
}
