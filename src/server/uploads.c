/* Uploads: whole, as a form, or in parts. Bytes gather in a temporary file and reach the root in
 * one step, so a failure leaves what was there. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/handlers.h"

enum { PART_BYTES = 32 << 20, MOST_PART_BYTES = 128 << 20 };
enum { FORM_PIECE_BYTES = 64 << 10, MOST_PREFIX_BYTES = 4096 };

/* Bytes on their way to a path. */
typedef struct Upload {
    struct Upload *next; /* in the server's list, except while a request has it */
    char id[UUID_SIZE];
    Arena arena;
    const char *path;
    bool replaces;
    char *draft;
    int file;
    uint64_t size, parts;
    int64_t touched;
} Upload;

static uint64_t size_limit(const Request *request) {
    uint64_t limit = request->server->settings->max_upload_bytes;
    return limit ? limit : UINT64_MAX;
}

static Status may_replace(Request *request, bool *out, Error *err) {
    const char *text = request_parameter(request, "overwrite");
    TRY_IN(parse_flag(text ? text : "false", out, err), err, "overwrite");
    return ST_OK;
}

static Status already_exists(const char *path, Error *err) {
    return error_set(err, ST_EXISTS, "%s exists already; overwrite=true replaces it", path);
}

/* An early answer only: the store checks again as it puts the file in place. */
static Status check_target(Request *request, bool *replaces, Error *err) {
    const char *path = request_parameter(request, "path");
    Entry entry;
    TRY(path_check(path, err));
    TRY(may_replace(request, replaces, err));
    if (*replaces || store_stat(query_access(request->query), path, &request->arena, &entry, err))
        return ST_OK;
    return already_exists(path, err);
}

static Status put_in_place(Request *request, const Upload *upload, Error *err) {
    Status st =
        store_put(query_access(request->query), upload->draft, upload->path, upload->replaces, err);
    if (st == ST_EXISTS && !upload->replaces) return already_exists(upload->path, err);
    if (st) return error_wrap(err, st, "%s", upload->path);
    return reply_json(request,
                      json_pack("{so sI}", "path", json_from_bytes(upload->path), "size",
                                (json_int_t)upload->size),
                      err);
}

Status admit_upload(Request *request, Error *err) {
    request->body_limit = size_limit(request);
    return check_target(request, &(bool){false}, err);
}

Status handle_upload(Request *request, Error *err) {
    Upload upload = {.path = request_parameter(request, "path"),
                     .draft = request->spool_path,
                     .size = request->body_size};
    TRY(may_replace(request, &upload.replaces, err));
    return put_in_place(request, &upload, err);
}

static void upload_destroy(Upload *upload) {
    if (upload->file >= 0) {
        close(upload->file);
        unlink(upload->draft);
    }
    arena_free(&upload->arena);
    free(upload);
}

static Status upload_create(Request *request, Upload **out, Error *err) {
    Upload *upload = malloc(sizeof *upload);
    if (!upload) return error_nomem(err);
    *upload = (Upload){.file = -1};
    Status st = may_replace(request, &upload->replaces, err);
    if (!st)
        st = file_create_temporary(lake_temporary(request->server->lake), &upload->arena,
                                   &upload->draft, &upload->file, err);
    if (st) upload_destroy(upload);
    *out = st ? NULL : upload;
    return st;
}

typedef struct {
    Upload *upload;
    Buffer prefix;
    const char *name; /* of the file */
    Status status;
    Error *err;
} UploadForm;

static enum MHD_Result take_field(void *context, enum MHD_ValueKind kind, const char *key,
                                  const char *filename, const char *type, const char *encoding,
                                  const char *bytes, uint64_t offset, size_t size) {
    (void)kind, (void)type, (void)encoding;
    UploadForm *form = context;
    Upload *upload = form->upload;
    if (key && !strcmp(key, "prefix")) buffer_append(&form->prefix, bytes, size);
    if (form->prefix.size > MOST_PREFIX_BYTES)
        form->status = error_set(form->err, ST_INVALID, "the prefix is too long");
    if (form->status || !key || strcmp(key, "file") || !filename) return !form->status;
    if (offset != upload->size || (form->name && strcmp(form->name, filename)))
        form->status = error_set(form->err, ST_INVALID, "the form has more than one file");
    else if (!form->name && !(form->name = arena_strdup(&upload->arena, filename)))
        form->status = error_nomem(form->err);
    else
        form->status = file_write_all(upload->file, bytes, size, form->err);
    upload->size += size;
    return !form->status;
}

static Status read_form(Request *request, UploadForm *form, Error *err) {
    char *piece = arena_alloc(&request->arena, FORM_PIECE_BYTES, 1);
    if (!piece) return error_nomem(err);
    struct MHD_PostProcessor *parser = microhttpd.MHD_create_post_processor(
        request->connection, FORM_PIECE_BYTES, take_field, form);
    if (!parser) return error_set(err, ST_INVALID, "the Content-Type must be multipart/form-data");
    bool is_sound = true;
    for (uint64_t offset = 0; is_sound && offset < request->body_size; offset += FORM_PIECE_BYTES) {
        size_t size = MIN(request->body_size - offset, FORM_PIECE_BYTES);
        form->status = file_read_all(request->spool, piece, size, offset, err);
        is_sound = !form->status && microhttpd.MHD_post_process(parser, piece, size);
    }
    is_sound &= microhttpd.MHD_destroy_post_processor(parser);
    TRY(form->status);
    if (!is_sound) return error_set(err, ST_INVALID, "the form is malformed or cut short");
    if (!form->name) return error_set(err, ST_INVALID, "the form has no file in the field `file`");
    return buffer_status(&form->prefix, err);
}

static Status store_form(Request *request, UploadForm *form, Error *err) {
    Upload *upload = form->upload;
    TRY(read_form(request, form, err));
    const char *prefix = buffer_text(&form->prefix);
    if (strlen(prefix) != form->prefix.size)
        return error_set(err, ST_INVALID, "the prefix holds a NUL");
    prefix += strspn(prefix, "/"); /* beacon-py's users write the root as a slash */
    bool needs_slash = *prefix && prefix[strlen(prefix) - 1] != '/';
    upload->path =
        arena_printf(&upload->arena, "%s%s%s", prefix, needs_slash ? "/" : "", form->name);
    if (!upload->path) return error_nomem(err);
    TRY(path_check(upload->path, err));
    return put_in_place(request, upload, err);
}

Status admit_form_upload(Request *request, Error *err) {
    request->body_limit = size_limit(request);
    return may_replace(request, &(bool){false}, err);
}

Status handle_form_upload(Request *request, Error *err) {
    UploadForm form = {.err = err};
    TRY(upload_create(request, &form.upload, err));
    Status st = store_form(request, &form, err);
    buffer_free(&form.prefix);
    upload_destroy(form.upload);
    return st;
}

static void list_upload(Server *server, Upload *upload) {
    upload->touched = clock_steady();
    pthread_mutex_lock(&server->lock);

    upload->next = server->uploads;
    server->uploads = upload;
    pthread_mutex_unlock(&server->lock);
}

/* Takes it out of the list, so that no other request and no expiry can touch it. */
static Status claim_upload(Request *request, Upload **out, Error *err) {
    Server *server = request->server;
    char id[UUID_SIZE];
    if (!uuid_parse(request_parameter(request, "upload_id"), id))
        return error_set(err, ST_INVALID, "upload_id is not a UUID");
    pthread_mutex_lock(&server->lock);
    Upload **link = &server->uploads;
    while (*link && strcmp((*link)->id, id)) link = &(*link)->next;
    if ((*out = *link)) *link = (*out)->next;
    pthread_mutex_unlock(&server->lock);
    return *out ? ST_OK : error_set(err, ST_NOT_FOUND, "Upload %s not found", id);
}

void uploads_expire(Server *server, bool all) {
    Upload *expired = NULL;
    int64_t limit = (int64_t)server->settings->upload_idle_secs * NANOS_PER_SECOND;
    pthread_mutex_lock(&server->lock);
    for (Upload **link = &server->uploads, *upload; (upload = *link);) {
        if (!all && clock_steady() - upload->touched < limit) {
            link = &upload->next;
            continue;
        }
        *link = upload->next;
        upload->next = expired;
        expired = upload;
    }
    pthread_mutex_unlock(&server->lock);
    for (Upload *next; expired; expired = next) {
        next = expired->next;
        upload_destroy(expired);
    }
}

Status handle_begin_upload(Request *request, Error *err) {
    Upload *upload;
    TRY(check_target(request, &(bool){false}, err));
    TRY(upload_create(request, &upload, err));
    uuid_make(upload->id);
    json_t *answer = json_pack("{ss si}", "upload_id", upload->id, "part_size", PART_BYTES);
    if ((upload->path = arena_strdup(&upload->arena, request_parameter(request, "path")))) {
        list_upload(request->server, upload);
        return reply_json(request, answer, err);
    }
    json_decref(answer);
    upload_destroy(upload);
    return error_nomem(err);
}

Status admit_part(Request *request, Error *err) {
    request->body_limit = MOST_PART_BYTES;
    return request_number(request, "part_number", &(uint64_t){0}, err);
}

static Status append_part(Request *request, Upload *upload, Error *err) {
    uint64_t number = 0;
    TRY(request_number(request, "part_number", &number, err));
    if (number != upload->parts + 1)
        return error_set(err, ST_EXISTS, "part %" PRIu64 " is out of order; the next is %" PRIu64,
                         number, upload->parts + 1);
    if (request->body_size > size_limit(request) - upload->size)
        return error_set(err, ST_LIMIT, "the upload is larger than %" PRIu64 " bytes",
                         size_limit(request));
    for (off_t from = 0, to = (off_t)upload->size; (uint64_t)from < request->body_size;) {
        if (copy_file_range(request->spool, &from, upload->file, &to, MOST_PART_BYTES, 0) > 0)
            continue;
        return error_set(err, ST_IO, "cannot keep the part: %s", strerror(errno));
    }
    upload->size += request->body_size;
    upload->parts++;
    request->reply.status = 204;
    return ST_OK;
}

Status handle_part(Request *request, Error *err) {
    Upload *upload;
    TRY(claim_upload(request, &upload, err));
    Status st = append_part(request, upload, err);
    list_upload(request->server, upload);
    return st;
}

/* After a failure the parts stay, so that the client may try again. */
Status handle_complete_upload(Request *request, Error *err) {
    Upload *upload;
    TRY(claim_upload(request, &upload, err));
    /* A part that failed may have left bytes behind. */
    Status st = ftruncate(upload->file, (off_t)upload->size)
                    ? error_set(err, ST_IO, "cannot keep the parts: %s", strerror(errno))
                    : put_in_place(request, upload, err);
    if (st)
        list_upload(request->server, upload);
    else
        upload_destroy(upload);
    return st;
}

Status handle_abort_upload(Request *request, Error *err) {
    Upload *upload;
    TRY(claim_upload(request, &upload, err));
    upload_destroy(upload);
    request->reply.status = 204;
    return ST_OK;
}
