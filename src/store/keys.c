#include "store/keys.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/sort.h"
#include "store/xml.h"

enum { LONGEST_PAGE = 32 << 20 };

/* A listing, one page at a time. */
typedef struct {
    const char *prefix;
    const char *delimiter; /* NULL for the keys at every depth */
    const char *next;      /* what to ask for the next page with; NULL at the start and the end */
    Buffer entries;        /* of Entry, whose path is a key, or a prefix that ends in a slash */
    Buffer body;
    Arena arena;
} Page;

static void page_free(Page *page) {
    buffer_free(&page->entries);
    buffer_free(&page->body);
    arena_free(&page->arena);
}

/* The path is "" for an element that stands for neither a file nor a folder. */
static Entry read_item(const Xml *item) {
    const Xml *azure = xml_child(item, "Properties");
    if (!strcmp(item->name, "CommonPrefixes")) return (Entry){.path = xml_text(item, "Prefix")};
    if (!strcmp(item->name, "BlobPrefix")) return (Entry){.path = xml_text(item, "Name")};
    if (!strcmp(xml_text(azure, "ResourceType"), "directory")) return (Entry){.path = ""};
    Entry entry = {.path = xml_text(item, azure ? "Name" : "Key")};
    struct tm time = {0};
    if (azure ? strptime(xml_text(azure, "Last-Modified"), "%a, %d %b %Y %T", &time)
              : strptime(xml_text(item, "LastModified"), "%Y-%m-%dT%T", &time))
        entry.modified = (int64_t)((uint64_t)timegm(&time) * NANOS_PER_SECOND);
    const char *size = azure ? xml_text(azure, "Content-Length") : xml_text(item, "Size");
    entry.size = strtoull(size, NULL, 10);
    entry.version =
        etag_version(azure ? xml_text(azure, "Etag") : xml_text(item, "ETag"), entry.size);
    return entry;
}

static Status read_page(Page *page, bool is_azure, Error *err) {
    uint64_t asked = page->next ? hash_bytes(page->next, strlen(page->next)) : 0;
    const Xml *root = NULL;
    arena_reset(&page->arena);
    TRY_IN(xml_parse(page->body.data, page->body.size, &page->arena, &root, err), err,
           "the bucket's listing");
    if (strcmp(root->name, is_azure ? "EnumerationResults" : "ListBucketResult") != 0)
        return error_set(err, ST_IO, "the endpoint did not answer with a bucket's listing");
    const char *next = xml_text(root, is_azure ? "NextMarker" : "NextContinuationToken");
    if (*next ? hash_bytes(next, strlen(next)) == asked
              : !strcmp(xml_text(root, "IsTruncated"), "true"))
        return error_set(err, ST_IO, "the bucket's listing breaks off with no way to go on");
    page->next = *next ? next : NULL;
    const Xml *items = is_azure ? xml_child(root, "Blobs") : root;
    for (const Xml *item = items ? items->children : NULL; item; item = item->next) {
        Entry entry = item->children ? read_item(item) : (Entry){.path = ""};
        if (*entry.path && !strncmp(entry.path, page->prefix, strlen(page->prefix)))
            buffer_append(&page->entries, &entry, sizeof entry);
    }
    return buffer_status(&page->entries, err);
}

/* Replaces the page by the one after it. */
static Status turn_page(const Target *target, Page *page, Error *err) {
    bool is_azure = target->service == SERVICE_AZURE;
    Parameter prefix = {"prefix", *page->prefix ? page->prefix : NULL};
    Parameter delimiter = {"delimiter", page->delimiter};
    // clang-format off
    Call call = is_azure
        ? (Call){.query = {{"comp", "list"}, delimiter, {"marker", page->next}, prefix,
                           {"restype", "container"}}}
        : (Call){.query = {{"continuation-token", page->next}, delimiter, {"list-type", "2"},
                           prefix}};
    // clang-format on
    call.on_bucket = true;
    call.http = (HttpRequest){.method = "GET", .out = &page->body, .limit = LONGEST_PAGE};
    page->body.size = page->entries.size = 0;
    HttpReply reply;
    TRY(service_call(target, &call, &reply, err));
    return read_page(page, is_azure, err);
}

static EntryList page_entries(const Page *page) {
    return (EntryList){(Entry *)page->entries.data, page->entries.size / sizeof(Entry)};
}

/* Adds the children that keys imply, given how many bytes of each name their folder. Where `keys`
 * is all that lies below it, and sorted, each subfolder takes its share along. */
static Status add_children(EntryList keys, bool is_whole, size_t skipped, const char *folder,
                           const Listing *listing, Error *err) {
    for (size_t first = 0, end = 1; first < keys.count; first = end++) {
        const char *key = keys.items[first].path, *name = key + skipped;
        size_t length = strcspn(name, "/");
        bool is_folder = name[length];
        while (is_folder && end < keys.count &&
               !strncmp(keys.items[end].path, key, skipped + length + 1))
            end++;
        if (length <= 2 && strspn(name, ".") == length) {
            if (*name) log_write(LOG_WARN, "no path can name the key %s, so it is left out", key);
            continue;
        }
        uint64_t tag = listing->tag(listing->context, name, length, is_folder);
        if (!tag) continue;
        Child *child = listing_add(listing, folder, name, length, tag);
        if (!child) return error_nomem(err);
        const char *path = child->entry.path;
        child->entry = is_folder ? (Entry){.is_folder = true} : keys.items[first];
        child->entry.path = path;
        if (is_folder && is_whole) child->below = (EntryList){keys.items + first, end - first};
    }
    return ST_OK;
}

static Status keep_sorted(EntryList keys, Arena *arena, EntryList *out, Error *err) {
    TRY(entries_sort(keys.items, keys.count, arena, out, err));
    for (size_t i = 0; i < out->count; i++)
        if (!(out->items[i].path = arena_strdup(arena, out->items[i].path)))
            return error_nomem(err);
    return ST_OK;
}

/* A tree that fits one page costs one request rather than one for each folder. A larger one is
 * split by folder, so that its parts are listed in parallel and some not at all. */
static Status list_pages(const Target *target, Page *page, size_t skipped, const char *folder,
                         const Listing *listing, Error *err) {
    EntryList tree = listing->known;
    if (!tree.items && listing->goes_deeper) {
        TRY(turn_page(target, page, err));
        if (!page->next) TRY(keep_sorted(page_entries(page), listing->arena, &tree, err));
    }
    if (tree.items) return add_children(tree, true, skipped, folder, listing, err);
    page->delimiter = "/";
    page->next = NULL;
    do {
        TRY(turn_page(target, page, err));
        TRY(add_children(page_entries(page), false, skipped, folder, listing, err));
    } while (page->next);
    return ST_OK;
}

Status keys_list(Target *target, const char *folder, const Listing *listing, Error *err) {
    const char *slash = *target->key ? "/" : "";
    Page page = {.prefix =
                     arena_printf(&target->arena, "%s%s%s", target->key, slash, listing->prefix)};
    size_t skipped = strlen(target->key) + strlen(slash);
    Status st =
        page.prefix ? list_pages(target, &page, skipped, folder, listing, err) : error_nomem(err);
    page_free(&page);
    return st;
}

Status keys_find_folder(Target *target, Error *err) {
    Page page = {arena_printf(&target->arena, "%s/", target->key), .delimiter = "/"};
    Status st = page.prefix ? turn_page(target, &page, err) : error_nomem(err);
    if (!st && !page.entries.size && !page.next) st = error_absent(err);
    page_free(&page);
    return st;
}
