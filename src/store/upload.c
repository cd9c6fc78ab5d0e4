#include "store/upload.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "store/undo.h"
#include "store/xml.h"

/* S3 takes 10,000 parts of at least 5 MiB; Azure takes more. */
enum { SMALLEST_PART = 8 << 20, MOST_PARTS = 10000, PARTS_AT_ONCE = 4, LONGEST_REPLY = 1 << 20 };

/* S3's ETag for a part, or the name that Azure knows a block by. */
typedef struct {
    char text[sizeof((HttpReply){0}.etag)];
} Receipt;

typedef struct {
    const Target *target;
    int fd;
    uint64_t size, part_size;
    size_t part_count;
    atomic_size_t next_part;
    const char *id;
    Receipt *receipts;
    Arena arena;
} Upload;

static Status put_extent(const Upload *upload, Extent extent, Call call, HttpReply *reply,
                         Error *err) {
    void *bytes = malloc(extent.size + 1);
    call.http = (HttpRequest){.method = "PUT", .body = bytes, .body_size = extent.size};
    Status st = bytes ? read_exactly(upload->fd, extent, bytes, err) : error_nomem(err);
    if (!st) st = service_call(upload->target, &call, reply, err);
    free(bytes);
    return st;
}

static Status put_part(const Upload *upload, size_t part, Error *err) {
    uint64_t offset = part * upload->part_size;
    Extent extent = {offset, MIN(upload->part_size, upload->size - offset)};
    Receipt *receipt = &upload->receipts[part];
    HttpReply reply;
    if (upload->target->service == SERVICE_AZURE) {
        /* Block names are base64 of one length, which 24 hexadecimal digits happen to be. */
        snprintf(receipt->text, sizeof receipt->text, "%s%08zx", upload->id, part);
        Call call = {.query = {{"blockid", receipt->text}, {"comp", "block"}}};
        return put_extent(upload, extent, call, &reply, err);
    }
    char number[24];
    snprintf(number, sizeof number, "%zu", part + 1);
    Call call = {.query = {{"partNumber", number}, {"uploadId", upload->id}}};
    TRY(put_extent(upload, extent, call, &reply, err));
    memcpy(receipt->text, reply.etag, sizeof reply.etag);
    return ST_OK;
}

/* A few of these share the parts, which bounds the memory whatever the pool's width. */
static Status put_parts(void *context, size_t item, size_t lane, Error *err) {
    (void)item, (void)lane;
    Upload *upload = context;
    Status st = ST_OK;
    for (size_t part; !st && (part = upload->next_part++) < upload->part_count;)
        st = put_part(upload, part, err);
    if (st) upload->next_part = upload->part_count;
    return st;
}

/* S3 may report a failure in the body of a reply whose status is 200. */
static Status post(Upload *upload, Call call, const Xml **answer, Error *err) {
    Buffer body = {0};
    HttpReply reply;
    call.http.method = "POST";
    call.http.out = &body;
    call.http.limit = LONGEST_REPLY;
    Status st = service_call(upload->target, &call, &reply, err);
    if (!st) st = xml_parse(body.data, body.size, &upload->arena, answer, err);
    if (!st && !strcmp((*answer)->name, "Error"))
        st = error_set(err, ST_IO, "the upload failed (%.47s)", xml_text(*answer, "Code"));
    buffer_free(&body);
    return st;
}

static Status begin(Upload *upload, Error *err) {
    if (upload->target->service == SERVICE_AZURE) {
        upload->id =
            arena_printf(&upload->arena, "%08x%08x", randombytes_random(), randombytes_random());
        return upload->id ? ST_OK : error_nomem(err);
    }
    const Xml *answer = NULL;
    TRY(post(upload, (Call){.query = {{"uploads", ""}}, .http.body = ""}, &answer, err));
    upload->id = xml_text(answer, "UploadId");
    return *upload->id ? ST_OK : error_set(err, ST_IO, "the server did not start an upload");
}

static Status complete(Upload *upload, bool only_if_new, Error *err) {
    bool is_azure = upload->target->service == SERVICE_AZURE;
    const char *root = is_azure ? "BlockList" : "CompleteMultipartUpload";
    Buffer list = {0};
    buffer_printf(&list, "<?xml version=\"1.0\" encoding=\"utf-8\"?><%s>", root);
    for (size_t i = 0; i < upload->part_count; i++) {
        const char *receipt = upload->receipts[i].text;
        if (is_azure) {
            buffer_printf(&list, "<Latest>%s</Latest>", receipt);
        } else {
            buffer_printf(&list, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>", i + 1,
                          receipt);
        }
    }
    buffer_printf(&list, "</%s>", root);
    Call call = {.only_if_new = only_if_new,
                 .query = {is_azure ? (Parameter){"comp", "blocklist"}
                                    : (Parameter){"uploadId", upload->id}},
                 .http = {.method = "PUT", .body = list.data, .body_size = list.size}};
    HttpReply reply;
    const Xml *answer = NULL;
    Status st = buffer_status(&list, err);
    if (!st)
        st = is_azure ? service_call(upload->target, &call, &reply, err)
                      : post(upload, call, &answer, err);
    buffer_free(&list);
    return st;
}

static Status send_parts(Upload *upload, bool only_if_new, Error *err) {
    TRY(pool_for(upload->target->access->store->waiters, PARTS_AT_ONCE, put_parts, upload, err));
    return complete(upload, only_if_new, err);
}

/* S3 keeps, and charges for, the parts of an unfinished upload. Azure drops them by itself. */
static Status upload_in_parts(Upload *upload, bool only_if_new, Error *err) {
    const Target *target = upload->target;
    TRY(begin(upload, err));
    if (target->service == SERVICE_AZURE) return send_parts(upload, only_if_new, err);
    Undo undo;
    Status st = undo_begin(target->access, target->url, upload->id, NULL, 0, &undo, err);
    return undo_end(&undo, st ? st : send_parts(upload, only_if_new, err), err);
}

Status upload_file(const Target *target, int fd, uint64_t size, bool replace, Error *err) {
    /* The S3-compatible interface of GCS has no such condition. */
    bool only_if_new = !replace && target->service != SERVICE_GCS;
    Upload upload = {target, fd, size, .part_size = MAX(SMALLEST_PART, size / MOST_PARTS + 1)};
    if (size <= upload.part_size) {
        HttpReply reply;
        Call call = {.only_if_new = only_if_new, .is_whole_blob = true};
        return put_extent(&upload, (Extent){0, size}, call, &reply, err);
    }
    upload.part_count = (size + upload.part_size - 1) / upload.part_size;
    upload.receipts = ARENA_NEW(&upload.arena, Receipt, upload.part_count);
    Status st = upload.receipts ? upload_in_parts(&upload, only_if_new, err) : error_nomem(err);
    arena_free(&upload.arena);
    return st;
}
