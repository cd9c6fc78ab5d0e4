/* IV.A.2.b and IV.A.2.d. */
#include "format/hdf5/datatype.h"

#include "array/chunks.h"

enum { MAX_TYPE_DEPTH = 32, MAX_CELL_SIZE = 64 << 20 };

typedef enum {
    CLASS_INTEGER,
    CLASS_FLOAT,
    CLASS_TIME,
    CLASS_STRING,
    CLASS_BIT_FIELD,
    CLASS_OPAQUE,
    CLASS_COMPOUND,
    CLASS_REFERENCE,
    CLASS_ENUM,
    CLASS_VARIABLE,
    CLASS_ARRAY,
    CLASS_COMPLEX,
} TypeClass;

typedef struct {
    File *file;
    Cursor c;
    Arena *arena;
    Datatype *type;
    size_t depth;
} Parser;

/* How every type starts. */
typedef struct {
    TypeClass class;
    uint32_t version, bits, size;
} Preamble;

static Status parse_type(Parser *p, uint32_t *size);

static Status bad_type(const Parser *p) {
    return file_damaged(p->file, "datatype");
}

static Status add_atom(Parser *p, Atom atom) {
    Datatype *type = p->type;
    size_t count = type->member_count++;
    if (count) {
        if (type->members == &type->only) {
            if (!(type->members = arena_grow(p->arena, NULL, 0, sizeof(Member))))
                return error_nomem(p->file->err);
            type->members[0] = type->only;
        }
        if (!(type->members = arena_grow(p->arena, type->members, count, sizeof(Member))))
            return error_nomem(p->file->err);
    }
    type->members[count] = (Member){.atom = atom, .path = ""};
    return ST_OK;
}

static Atom unsupported(uint32_t size, const char *reason) {
    return (Atom){.size = size, .type = TYPE_BLOB, .unsupported = reason};
}

static Status parse_integer(Parser *p, Preamble head) {
    Atom atom = {.size = head.size, .is_big_endian = head.bits & 1};
    atom.is_signed = head.class == CLASS_INTEGER && head.bits & 8;
    atom.first_bit = (uint16_t)cursor_le(&p->c, 2);
    atom.bit_count = (uint16_t)cursor_le(&p->c, 2);
    if (head.size > 8)
        return add_atom(p, unsupported(head.size, "integers of over 64 bits are not supported"));
    if (!atom.bit_count || atom.first_bit + atom.bit_count > head.size * 8) return bad_type(p);
    static const Type types[][2] = {
        {TYPE_U8, TYPE_I8}, {TYPE_U16, TYPE_I16}, {TYPE_U32, TYPE_I32}, {TYPE_U64, TYPE_I64}};
    atom.type = types[log2_floor(head.size * 2 - 1)][atom.is_signed];
    if (atom.bit_count != type_size(atom.type) * 8) atom.encoding = STORED_BIT_FIELD;
    return add_atom(p, atom);
}

static bool is_ieee(const Atom *atom, uint32_t size, uint32_t exponent_count) {
    uint32_t mantissa_count = size * 8 - 1 - exponent_count;
    return atom->size == size && atom->has_implied_one && atom->sign_bit == size * 8 - 1 &&
           !atom->first_bit && atom->bit_count == mantissa_count &&
           atom->exponent_bit == mantissa_count && atom->exponent_count == exponent_count &&
           atom->exponent_bias == (1U << (exponent_count - 1)) - 1;
}

static Status parse_float(Parser *p, Preamble head) {
    enum { IS_VAX = 64, IMPLIED_ONE = 2 };
    Atom atom = {.size = head.size,
                 .is_big_endian = head.bits & 1,
                 .has_implied_one = (head.bits >> 4 & 3) == IMPLIED_ONE,
                 .sign_bit = (uint8_t)(head.bits >> 8)};
    cursor_take(&p->c, 4);
    atom.exponent_bit = (uint8_t)cursor_le(&p->c, 1);
    atom.exponent_count = (uint8_t)cursor_le(&p->c, 1);
    atom.first_bit = (uint16_t)cursor_le(&p->c, 1);
    atom.bit_count = (uint16_t)cursor_le(&p->c, 1);
    atom.exponent_bias = (uint32_t)cursor_le(&p->c, 4);
    if (head.bits & IS_VAX || head.size > 16 || atom.exponent_count > 16)
        return add_atom(p, unsupported(head.size, "its kind of float is not supported"));
    uint32_t bits = head.size * 8;
    if (atom.sign_bit >= bits || !atom.exponent_count || !atom.bit_count ||
        atom.exponent_bit + atom.exponent_count > bits || atom.first_bit + atom.bit_count > bits ||
        atom.bit_count + atom.exponent_count >= bits || atom.exponent_bias >> 16)
        return bad_type(p);
    atom.type = atom.exponent_count <= 8 && atom.bit_count <= 23 ? TYPE_F32 : TYPE_F64;
    if (!is_ieee(&atom, 4, 8) && !is_ieee(&atom, 8, 11))
        atom.encoding = is_ieee(&atom, 2, 5) ? STORED_HALF : STORED_ODD_FLOAT;
    return add_atom(p, atom);
}

/* Before version 3, names are padded to 8 bytes. */
static const char *take_name(Parser *p, Preamble head) {
    const char *name = cursor_string(&p->c);
    if (name && head.version < 3) cursor_take(&p->c, pad8(strlen(name) + 1) - strlen(name) - 1);
    return p->c.failed ? NULL : name;
}

/* Turns the members from `first` on, which fill *size bytes, into an array of that shape. */
static Status repeat_members(Parser *p, size_t first, size_t rank, const uint64_t *shape,
                             uint32_t *size) {
    uint64_t strides[MAX_STORED_RANK], total = *size;
    for (size_t d = 0; d < rank; d++)
        if (!shape[d] || (total *= shape[d]) > UINT32_MAX) return bad_type(p);
    cells_strides(rank, shape, *size, strides);
    Member *members = p->type->members;
    /* NetCDF's members of type char[n] are text. */
    if (rank && *size == 1 && members[first].atom.encoding == STORED_FIXED_TEXT &&
        !members[first].rank)
        members[first].atom.size = (uint32_t)shape[--rank];
    *size = (uint32_t)total;
    for (Member *member = members + first; rank && member < members + p->type->member_count;
         member++) {
        size_t both = rank + member->rank;
        TRY(file_spend(p->file, 2 * both * sizeof *shape));
        uint64_t *axes = arena_alloc(p->arena, 2 * both, sizeof *axes);
        if (!axes) return error_nomem(p->file->err);
        for (size_t d = 0; d < both; d++) {
            axes[d] = d < rank ? shape[d] : member->shape[d - rank];
            axes[both + d] = d < rank ? strides[d] : member->strides[d - rank];
        }
        member->rank = (uint32_t)both;
        member->shape = axes;
        member->strides = axes + both;
    }
    return ST_OK;
}

static Status nest_members(Parser *p, size_t first, const char *stored_name, uint32_t offset) {
    const char *name = name_copy(p->arena, stored_name, strlen(stored_name));
    if (!name) return error_nomem(p->file->err);
    for (size_t i = first; i < p->type->member_count; i++) {
        Member *member = &p->type->members[i];
        TRY(file_spend(p->file, strlen(name) + strlen(member->path) + sizeof *member));
        member->offset += offset;
        if (!(member->path = arena_printf(p->arena, "/%s%s", name, member->path)))
            return error_nomem(p->file->err);
    }
    return ST_OK;
}

static Status parse_member(Parser *p, Preamble head) {
    const char *name = take_name(p, head);
    uint64_t offset = cursor_le(&p->c, head.version < 3 ? 4 : width_for(head.size));
    uint64_t shape[4] = {0}, rank = 0;
    if (head.version == 1) {
        rank = cursor_le(&p->c, 1);
        cursor_take(&p->c, 11);
        for (size_t d = 0; d < COUNT_OF(shape); d++) shape[d] = cursor_le(&p->c, 4);
    }
    if (!name || rank > COUNT_OF(shape)) return bad_type(p);
    size_t first = p->type->member_count;
    uint32_t size;
    TRY(parse_type(p, &size));
    TRY(repeat_members(p, first, rank, shape, &size));
    if (offset + size > head.size) return bad_type(p);
    return nest_members(p, first, name, (uint32_t)offset);
}

static Status parse_compound(Parser *p, Preamble head) {
    size_t count = head.bits & 0xFFFF;
    for (size_t i = 0; i < count; i++) TRY(parse_member(p, head));
    return count ? ST_OK : bad_type(p);
}

static Status parse_complex(Parser *p, Preamble head) {
    const Cursor base = p->c;
    for (uint32_t part = 0, size; part < 2; part++) {
        size_t first = p->type->member_count;
        p->c = base;
        TRY(parse_type(p, &size));
        if (size != head.size / 2) return bad_type(p);
        TRY(nest_members(p, first, part ? "i" : "r", part * size));
    }
    return ST_OK;
}

static Status parse_array(Parser *p, Preamble head) {
    uint64_t shape[MAX_STORED_RANK], rank = cursor_le(&p->c, 1);
    if (rank > MAX_STORED_RANK) return bad_type(p);
    if (head.version < 3) cursor_take(&p->c, 3);
    for (size_t d = 0; d < rank; d++) shape[d] = cursor_le(&p->c, 4);
    if (head.version < 3) cursor_take(&p->c, 4 * rank);
    size_t first = p->type->member_count;
    uint32_t size;
    TRY(parse_type(p, &size));
    TRY(repeat_members(p, first, rank, shape, &size));
    return size == head.size ? ST_OK : bad_type(p);
}

static Status parse_enum(Parser *p, Preamble head) {
    uint32_t size, count = head.bits & 0xFFFF;
    TRY(parse_type(p, &size));
    for (uint32_t i = 0; i < count && !p->c.failed; i++) take_name(p, head);
    cursor_take(&p->c, (uint64_t)count * size);
    return size == head.size ? ST_OK : bad_type(p);
}

static Status parse_variable_length(Parser *p, Preamble head) {
    enum { OF_TEXT = 1 };
    Datatype items = {.members = &items.only}, *outer = p->type;
    p->type = &items;
    Status st = parse_type(p, &items.size);
    p->type = outer;
    TRY(st);
    if ((head.bits & 15) != OF_TEXT)
        return add_atom(p, unsupported(head.size, "variable-length sequences are not supported"));
    if (head.size < 8 + p->file->super.address_size) return bad_type(p);
    return add_atom(p, (Atom){.type = TYPE_TEXT, .size = head.size, .encoding = STORED_HEAP_TEXT});
}

static Status parse_class(Parser *p, Preamble head) {
    switch (head.class) {
    case CLASS_INTEGER:
    case CLASS_BIT_FIELD: return parse_integer(p, head);
    case CLASS_FLOAT: return parse_float(p, head);
    case CLASS_STRING:
        return add_atom(p, (Atom){.type = TYPE_TEXT,
                                  .size = head.size,
                                  .encoding = STORED_FIXED_TEXT,
                                  .padding = head.bits & 15});
    case CLASS_OPAQUE:
        cursor_take(&p->c, head.bits & 255);
        return add_atom(p, (Atom){.type = TYPE_BLOB, .size = head.size, .encoding = STORED_OPAQUE});
    case CLASS_COMPOUND: return parse_compound(p, head);
    case CLASS_ENUM: return parse_enum(p, head);
    case CLASS_VARIABLE: return parse_variable_length(p, head);
    case CLASS_ARRAY: return parse_array(p, head);
    case CLASS_COMPLEX: return parse_complex(p, head);
    case CLASS_REFERENCE:
        return add_atom(p, unsupported(head.size, "references are not supported"));
    case CLASS_TIME:
        cursor_take(&p->c, 2);
        return add_atom(p, unsupported(head.size, "HDF5's time class is not supported"));
    default: return bad_type(p);
    }
}

/* Appends the type's members, with offsets from its own start. */
static Status parse_type(Parser *p, uint32_t *size) {
    uint32_t word = (uint32_t)cursor_le(&p->c, 4);
    *size = (uint32_t)cursor_le(&p->c, 4);
    Preamble head = {word & 15, word >> 4 & 15, word >> 8, *size};
    if (!*size || !head.version) return bad_type(p);
    if (p->depth == MAX_TYPE_DEPTH)
        return error_set(p->file->err, ST_LIMIT, "types nest more than %d deep", MAX_TYPE_DEPTH);
    p->depth++;
    TRY(parse_class(p, head));
    p->depth--;
    return p->c.failed ? bad_type(p) : ST_OK;
}

Status datatype_parse(File *file, Bytes message, Arena *arena, Datatype *out) {
    out->members = &out->only;
    out->member_count = 0;
    TRY(parse_type(&(Parser){file, {message.data, message.size, false}, arena, out, 0},
                   &out->size));
    for (size_t i = 0; out->size > MAX_CELL_SIZE && i < out->member_count; i++)
        out->members[i].atom.unsupported = "its cells are larger than 64 MiB";
    return ST_OK;
}

Status dataspace_parse(File *file, Bytes message, Dataspace *out) {
    enum { HAS_MAXIMUM = 1, NULL_SPACE = 2 };
    Cursor c = cursor_of(message);
    uint64_t version = cursor_le(&c, 1);
    out->rank = cursor_le(&c, 1);
    uint64_t flags = cursor_le(&c, 1), kind = cursor_le(&c, 1);
    if (version == 1) cursor_take(&c, 4);
    if (!version || version > 2 || out->rank > MAX_STORED_RANK)
        return file_damaged(file, "dataspace");
    out->cells = version == 1 || kind != NULL_SPACE;
    for (size_t d = 0; d < out->rank; d++) {
        out->max_shape[d] = out->shape[d] = take_length(file, &c);
        if (__builtin_mul_overflow(out->cells, out->shape[d], &out->cells)) out->cells = UINT64_MAX;
        c.failed |= out->shape[d] > INT64_MAX;
    }
    for (size_t d = 0; flags & HAS_MAXIMUM && d < out->rank; d++) {
        out->max_shape[d] = take_sized(&c, file->super.length_size);
        c.failed |= out->shape[d] > out->max_shape[d];
    }
    return c.failed ? file_damaged(file, "dataspace") : ST_OK;
}
