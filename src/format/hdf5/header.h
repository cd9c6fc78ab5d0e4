/* header.h: an object's messages (IV.A), wherever they are stored. Only while opening. */
#pragma once

#include "format/hdf5/btree.h"

typedef enum {
    MESSAGE_DATASPACE = 0x01,
    MESSAGE_LINK_INFO = 0x02,
    MESSAGE_DATATYPE = 0x03,
    MESSAGE_OLD_FILL = 0x04,
    MESSAGE_FILL = 0x05,
    MESSAGE_LINK = 0x06,
    MESSAGE_EXTERNAL_FILES = 0x07,
    MESSAGE_LAYOUT = 0x08,
    MESSAGE_FILTERS = 0x0B,
    MESSAGE_ATTRIBUTE = 0x0C,
    MESSAGE_SHARED_TABLE = 0x0F,
    MESSAGE_CONTINUATION = 0x10,
    MESSAGE_SYMBOL_TABLE = 0x11,
    MESSAGE_ATTRIBUTE_INFO = 0x15,
    MESSAGE_TYPE_COUNT,
} MessageType;

/* Zero-initialise, reuse for one object after another, and free `messages` at the end. */
typedef struct {
    Buffer messages;
    uint32_t first[MESSAGE_TYPE_COUNT]; /* by type: a position in messages plus 1, or 0 */
    bool is_old, tracks_creation_order;
    bool is_whole;
    size_t next; /* the position of the first continuation that has not been followed */
} Header;

Status header_read(File *file, uint64_t address, Header *out);
/* The same a block at a time, until is_whole. */
Status header_start(File *file, uint64_t address, Header *out);
Status header_continue(File *file, Header *header);

static inline bool header_has(const Header *header, MessageType type) {
    return header->first[type];
}

static inline bool header_is_group(const Header *header) {
    return header_has(header, MESSAGE_SYMBOL_TABLE) || header_has(header, MESSAGE_LINK_INFO);
}

/* The first message of a type; empty if there is none. */
Status header_get(File *file, const Header *header, MessageType type, Bytes *out);
/* Picks links in dense storage by the hashes of their names, before their messages are read. */
typedef struct {
    const uint32_t *hashes; /* NULL picks all */
    size_t count;
    uint64_t outline; /* gains a share for each link, picked or not */
} Sieve;

/* Visits each MESSAGE_LINK or MESSAGE_ATTRIBUTE, in the header and, once that is whole, in dense
 * storage. Only links take a sieve. */
Status header_each(File *file, const Header *header, MessageType type, Sieve *links,
                   RecordVisit *visit, void *context);
/* Replaces a reference to a shared message by that message. */
Status message_follow(File *file, MessageType type, Bytes *message);
