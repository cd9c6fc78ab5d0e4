/* Expands a glob, one level of folders at a time and each level in parallel.
 *
 * The pattern is a row of steps, one per name. A folder carries a set of states: bit i says that
 * its children are to be matched against step i, and the bit after the last step that the pattern
 * names the folder itself. A folder with no state is never listed. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/map.h"
#include "store/backend.h"
#include "store/glob.h"
#include "store/sort.h"

#define BIT(index) (UINT64_C(1) << (index))

/* A child's tag is its states, and above them one bit for each marker that it is. */
enum { MAX_STEPS = 48, FIRST_MARKER = MAX_STEPS + 1, MAX_MARKERS = 64 - FIRST_MARKER };

typedef struct {
    const char *text;
    size_t length;
} Step;

typedef struct {
    Arena arena;
    Buffer children, folders; /* of Child */
    Buffer found;             /* of Entry */
} Lane;

typedef struct {
    Access *access;
    Selector selector;
    Step steps[MAX_STEPS];
    size_t step_count, marker_count;
    uint64_t named;            /* the final state */
    uint64_t recursive, plain; /* the steps that are `**`, and those with no wildcard */
    bool selects_by_extension; /* the pattern names folders, not files */
    const Child *level;
    Lane *lanes;
    Map seen; /* the identity and states of each folder that `**` has entered */
} Walk;

typedef struct {
    const Walk *walk;
    uint64_t states;
    EntryList known;
} Visit;

/* `**` may stand for no name at all. */
static uint64_t skip_recursive(const Walk *walk, uint64_t states) {
    return states | (states & walk->recursive) << 1;
}

/* Beacon's state, and the folder at the top of a disk that only root may enter. */
static bool is_reserved(const char *name, size_t length) {
    static const char *const names[] = {"__beacon__", "lost+found"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (length == strlen(names[i]) && !memcmp(name, names[i], length)) return true;
    return false;
}

static uint64_t advance(const Walk *walk, uint64_t states, const char *name, size_t length) {
    bool reserved = is_reserved(name, length);
    uint64_t next = 0;
    for (states &= walk->named - 1; states; states &= states - 1) {
        int i = __builtin_ctzll(states);
        const Step *step = &walk->steps[i];
        if ((name[0] == '.' && step->text[0] != '.') || (reserved && !(walk->plain & BIT(i))))
            continue;
        if (walk->recursive & BIT(i)) {
            next |= BIT(i);
        } else if (glob_match_name(step->text, step->length, name, length)) {
            next |= BIT(i + 1);
        }
    }
    return skip_recursive(walk, next);
}

static bool selects_file(const Walk *walk, uint64_t states, const char *name, size_t length) {
    const char *const *extension = walk->selector.extensions;
    if (!(states & walk->named)) return false;
    if (!extension) return !walk->marker_count;
    if (!walk->selects_by_extension) return true;
    for (; *extension; extension++) {
        size_t size = strlen(*extension);
        if (size <= length && !strncasecmp(name + length - size, *extension, size)) return true;
    }
    return false;
}

static uint64_t tag_name(const void *context, const char *name, size_t length, bool may_be_folder) {
    const Visit *visit = context;
    const Walk *walk = visit->walk;
    uint64_t tag = advance(walk, visit->states, name, length);
    if (!may_be_folder && !selects_file(walk, tag, name, length)) tag = 0;
    for (size_t i = 0; i < walk->marker_count; i++) {
        const char *marker = walk->selector.markers[i];
        if (!strncmp(marker, name, length) && !marker[length]) tag |= BIT(FIRST_MARKER + i);
    }
    return tag;
}

/* Takes `file`, or the dataset in `folder` that it marks. */
static void take(const Walk *walk, Lane *lane, Entry file, const char *folder) {
    if (!access_may_read(walk->access, file.path)) return;
    if (folder) file.path = folder;
    file.is_folder = folder;
    buffer_append(&lane->found, &file, sizeof file);
}

/* Looks a name up without listing its folder, and adds it to the children if it is there. */
static Status probe(const Visit *visit, const char *folder, const char *name, size_t length,
                    const Listing *listing, Error *err) {
    uint64_t tag = tag_name(visit, name, length, true);
    Child *child = listing_add(listing, folder, name, length, tag);
    if (!child) return error_nomem(err);
    Place place;
    TRY(place_resolve(visit->walk->access, child->entry.path, &place, err));
    Status st = place.backend->stat(&place, tag < BIT(FIRST_MARKER), &child->entry, err);
    if (st) child->tag = 0;
    return st == ST_NOT_FOUND || st == ST_DENIED ? ST_OK : st;
}

/* The child that marks its folder as a dataset, the selector's first if several do; or NULL.
 * *present gains a bit for each marker that is there. */
static const Child *find_marker(const Lane *lane, uint64_t *present) {
    const Child *children = (const Child *)lane->children.data, *best = NULL;
    for (size_t i = 0; i < lane->children.size / sizeof *children; i++) {
        uint64_t rank = children[i].entry.is_folder ? 0 : children[i].tag >> FIRST_MARKER;
        if (rank && (!best || rank < best->tag >> FIRST_MARKER)) best = &children[i];
        *present |= rank;
    }
    return best;
}

/* Whether the pattern names a folder in these states, or one of its markers. */
static bool names_dataset(const Walk *walk, uint64_t states, uint64_t present) {
    /* The last step of a pattern for folders is a `*` that stands for their files. */
    if (walk->selects_by_extension && (states & walk->named >> 1)) return true;
    if (walk->selector.markers_are_alike && (walk->plain & walk->named >> 1)) present = UINT64_MAX;
    for (size_t i = 0; i < walk->marker_count; i++) {
        const char *marker = walk->selector.markers[i];
        if (present & BIT(i)) states |= advance(walk, states, marker, strlen(marker)) & walk->named;
    }
    return states & walk->named;
}

/* Lists no more than it must, since a folder may hold millions of names. */
static Status find_children(const Visit *visit, const Place *folder, Lane *lane, Error *err) {
    const Walk *walk = visit->walk;
    uint64_t pending = visit->states & (walk->named - 1);
    Listing listing = {"", tag_name, visit, &lane->arena, &lane->children, .known = visit->known};
    listing.goes_deeper = pending & (walk->recursive | ((walk->named - 1) >> 1));
    lane->children.size = 0;
    if (!pending && !visit->known.items) {
        for (const char *const *marker = walk->selector.markers;
             *marker && !find_marker(lane, &(uint64_t){0}); marker++)
            TRY(probe(visit, folder->path, *marker, strlen(*marker), &listing, err));
        return ST_OK;
    }
    if (__builtin_popcountll(pending) == 1 &&
        !(walk->marker_count && names_dataset(walk, visit->states, UINT64_MAX))) {
        const Step *only = &walk->steps[__builtin_ctzll(pending)];
        if ((pending & walk->plain) && folder->backend == &backend_local)
            return probe(visit, folder->path, only->text, only->length, &listing, err);
        size_t length = MIN(strcspn(only->text, GLOB_SPECIALS), only->length);
        if (!(listing.prefix = arena_strndup(&lane->arena, only->text, length)))
            return error_nomem(err);
    }
    Status st = folder->backend->list(folder, &listing, err);
    return st == ST_NOT_FOUND ? ST_OK : st;
}

static Status visit_folder(void *context, size_t item, size_t lane_index, Error *err) {
    const Walk *walk = context;
    const char *path = walk->level[item].entry.path;
    Visit visit = {walk, walk->level[item].tag, walk->level[item].below};
    Lane *lane = &walk->lanes[lane_index];
    Place folder;
    TRY(place_resolve(walk->access, path, &folder, err));
    Status st = find_children(&visit, &folder, lane, err);
    if (st && folder.backend == &backend_local && access_may_read(walk->access, path))
        return error_wrap(err, st, "folder %s", path);
    TRY(st);

    uint64_t present = 0;
    const Child *marker = find_marker(lane, &present);
    if (marker && names_dataset(walk, visit.states, present)) {
        take(walk, lane, marker->entry, path);
        return ST_OK;
    }
    Child *children = (Child *)lane->children.data;
    for (size_t i = 0; i < lane->children.size / sizeof *children; i++) {
        Child *child = &children[i];
        const char *slash = strrchr(child->entry.path, '/');
        const char *name = slash ? slash + 1 : child->entry.path;
        child->tag &= BIT(FIRST_MARKER) - 1;
        /* Only a name that is spelt out leads into a dataset. */
        if (marker && child->tag)
            child->tag = advance(walk, visit.states & walk->plain, name, strlen(name));
        if (!child->entry.is_folder) {
            if (selects_file(walk, child->tag, name, strlen(name)))
                take(walk, lane, child->entry, NULL);
        } else if (child->tag & (walk->marker_count ? UINT64_MAX : walk->named - 1)) {
            buffer_append(&lane->folders, child, sizeof *child);
        }
    }
    return access_check_cancelled(walk->access, err);
}

static int compare_children(const void *a, const void *b) {
    return strcmp(((const Child *)a)->entry.path, ((const Child *)b)->entry.path);
}

/* Drops the folders that `**` has entered under another name, so that no cycle lasts and no file
 * counts twice. */
static Status drop_seen(Walk *walk, Buffer *level, Error *err) {
    Child *folders = (Child *)level->data;
    size_t count = level->size / sizeof *folders, kept = 0;
    qsort(folders, count, sizeof *folders, compare_children);
    for (size_t i = 0; i < count; i++) {
        uint64_t key[] = {folders[i].entry.version, folders[i].tag};
        if (key[0] && (key[1] & walk->recursive)) {
            MapSlot *slot = map_put(&walk->seen, &walk->lanes->arena, key, sizeof key);
            if (!slot) return error_nomem(err);
            if (slot->value) continue;
            slot->value = walk;
        }
        folders[kept++] = folders[i];
    }
    level->size = kept * sizeof *folders;
    return ST_OK;
}

/* Links wait until no other folder is left, so that a folder is known by its own name. */
static Status gather_level(Walk *walk, size_t lane_count, Buffer *level, Buffer *links,
                           Error *err) {
    level->size = 0;
    for (Lane *lane = walk->lanes; lane < walk->lanes + lane_count; lane++) {
        const Child *folders = (const Child *)lane->folders.data;
        for (size_t i = 0; i < lane->folders.size / sizeof *folders; i++)
            buffer_append(folders[i].is_link ? links : level, &folders[i], sizeof *folders);
        lane->folders.size = 0;
        if (lane->folders.failed || lane->found.failed) return error_nomem(err);
    }
    if (!level->size) {
        Buffer empty = *level;
        *level = *links;
        *links = empty;
    }
    return level->failed || links->failed ? error_nomem(err) : ST_OK;
}

static Status walk_from(Walk *walk, Child base, Arena *arena, EntryList *out, Error *err) {
    Pool *pool = store_pool(walk->access->store, base.entry.path);
    size_t lane_count = pool_size(pool);
    if (!(walk->lanes = calloc(lane_count, sizeof(Lane)))) return error_nomem(err);
    Buffer level = {0}, links = {0}, *found = &walk->lanes->found;
    buffer_append(&links, &base, sizeof base);
    Status st;
    while (!(st = gather_level(walk, lane_count, &level, &links, err)) &&
           (level.size || links.size)) {
        if ((st = drop_seen(walk, &level, err))) break;
        walk->level = (const Child *)level.data;
        if ((st = pool_for(pool, level.size / sizeof(Child), visit_folder, walk, err))) break;
    }
    for (size_t i = 1; i < lane_count; i++)
        buffer_append(found, walk->lanes[i].found.data, walk->lanes[i].found.size);
    if (!st) st = buffer_status(found, err);
    if (!st) st = entries_sort((Entry *)found->data, found->size / sizeof(Entry), arena, out, err);
    for (Lane *lane = walk->lanes; lane < walk->lanes + lane_count; lane++) {
        arena_adopt(arena, &lane->arena);
        buffer_free(&lane->children);
        buffer_free(&lane->folders);
        buffer_free(&lane->found);
    }
    free(walk->lanes);
    map_free(&walk->seen);
    buffer_free(&level);
    buffer_free(&links);
    return st;
}

static Status add_steps(Walk *walk, const char *names, Error *err) {
    while (*names) {
        Step step = {names, strcspn(names, "/")};
        names += step.length + (names[step.length] == '/');
        size_t at = walk->step_count;
        bool recursive = step.length == 2 && !strncmp(step.text, "**", 2);
        if (recursive && at && (walk->recursive & BIT(at - 1))) continue;
        if (at == MAX_STEPS)
            return error_set(err, ST_LIMIT, "a glob may span at most %d levels", MAX_STEPS);
        if (recursive) walk->recursive |= BIT(at);
        if (strcspn(step.text, GLOB_SPECIALS) >= step.length) walk->plain |= BIT(at);
        walk->steps[walk->step_count++] = step;
    }
    walk->named = BIT(walk->step_count);
    return ST_OK;
}

/* Cuts the place's path where its wildcards start, and returns the rest of `whole`, which is a
 * copy of that path. A name without a star that exists as it is spelt is no wildcard. */
static const char *cut_base(Place *place, const char *whole) {
    size_t start = 0;
    for (const char *special; (special = strpbrk(whole + start, GLOB_SPECIALS));) {
        size_t end = (size_t)(strchrnul(special, '/') - whole);
        for (start = (size_t)(special - whole); start && whole[start - 1] != '/';) start--;
        Entry entry;
        Error ignored;
        place->path[end] = '\0';
        if (strchr(place->path + start, '*') ||
            place->backend->stat(place, true, &entry, &ignored)) {
            if (!start) place->path[0] = '.';
            place->path[start > 1 ? start - 1 : 1] = '\0';
            return whole + start;
        }
        place->path[end] = whole[end];
        start = end;
    }
    return "";
}

/* The folder of a path that names a marker, or NULL. */
static const char *marked_folder(const Walk *walk, const char *path, Arena *arena) {
    const char *slash = strrchr(path, '/');
    for (size_t i = 0; i < walk->marker_count; i++)
        if (!strcmp(slash ? slash + 1 : path, walk->selector.markers[i]))
            return slash ? arena_strndup(arena, path, (size_t)(slash - path)) : ".";
    return NULL;
}

typedef struct {
    Access *access;
    Entry entry;
    Status status;
    Error err;
} Guess;

static Status check_guess(void *context, size_t item, size_t lane, Error *err) {
    (void)lane, (void)err;
    Guess *guess = (Guess *)context + item;
    Place place;
    guess->status = place_resolve_file(guess->access, guess->entry.path, &place, &guess->err);
    if (!guess->status)
        guess->status = place.backend->stat(&place, false, &guess->entry, &guess->err);
    if (!guess->status && guess->entry.is_folder) guess->status = ST_NOT_FOUND;
    return ST_OK;
}

/* What a path without wildcards names by itself: a dataset that is a folder, or a file. Markers
 * come first, since a web server may answer for a folder with a page. The name of one marker
 * stands for whichever is there. */
static Status find_exact(const Walk *walk, const char *path, Arena *arena, EntryList *out,
                         Error *err) {
    Store *store = walk->access->store;
    const char *folder = marked_folder(walk, path, arena);
    size_t markers = walk->marker_count, count = markers + !folder;
    if (folder) path = folder;
    Guess guesses[MAX_MARKERS + 1];
    for (size_t i = 0; i < count; i++) {
        guesses[i].access = walk->access;
        guesses[i].entry.path =
            i < markers ? arena_printf(arena, "%s/%s", path, walk->selector.markers[i]) : path;
        if (!guesses[i].entry.path) return error_nomem(err);
    }
    Pool *pool = store_is_remote(store, path) ? store->waiters : NULL;
    TRY(pool_for(pool, count, check_guess, guesses, err));
    for (size_t i = 0; i < count; i++) {
        if (guesses[i].status) continue;
        guesses[i].entry.path = path;
        guesses[i].entry.is_folder = i < markers;
        *out = (EntryList){arena_copy(arena, &guesses[i].entry, sizeof(Entry)), 1};
        return out->items ? ST_OK : error_nomem(err);
    }
    for (size_t i = 0; i < count; i++)
        if (guesses[i].status != ST_NOT_FOUND)
            return error_set(err, guesses[i].status, "%s", guesses[i].err.text);
    return ST_OK;
}

static Status expand(Walk *walk, const char *pattern, Arena *arena, EntryList *out, Error *err) {
    Place place;
    TRY(place_resolve(walk->access, pattern, &place, err));
    const char *whole = arena_strdup(arena, place.path);
    if (!whole) return error_nomem(err);
    const char *wildcards = url_is_web(whole) ? "" : cut_base(&place, whole);
    Child base = {.entry.path = arena_strdup(arena, place.path)};
    if (!base.entry.path) return error_nomem(err);
    if (!*wildcards) {
        TRY(find_exact(walk, base.entry.path, arena, out, err));
        if (out->items || marked_folder(walk, base.entry.path, arena)) return ST_OK;
    }
    TRY(add_steps(walk, wildcards, err));
    walk->selects_by_extension =
        !*wildcards || pattern[strlen(pattern) - 1] == '/' || (walk->recursive & walk->named >> 1);
    if (walk->selects_by_extension) TRY(add_steps(walk, "**/*", err));
    /* A link back to the base must be recognised. */
    if (walk->recursive && place.backend == &backend_local)
        place.backend->stat(&place, true, &base.entry, err);
    base.tag = skip_recursive(walk, BIT(0));
    return walk_from(walk, base, arena, out, err);
}

Status store_glob(Access *access, const char *pattern, const Selector *selector, Arena *arena,
                  EntryList *out, Error *err) {
    Walk walk = {.access = access, .selector = selector ? *selector : (Selector){0}};
    const char *const *markers = walk.selector.markers;
    while (markers && walk.marker_count < MAX_MARKERS && markers[walk.marker_count])
        walk.marker_count++;
    *out = (EntryList){0};
    Status st = expand(&walk, pattern, arena, out, err);
    return st ? error_in_path(err, st, pattern) : ST_OK;
}
