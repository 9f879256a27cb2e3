/* The file layer's namespace: mounting, and creating, renaming, deleting and listing. */
#include "blob/fs.h"
#include "util/parse.h"

#include <gyre/bdev_layer.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A blob grows by doubling, and each step is a commit. */
#define FIRST_CLUSTERS 1024

struct fs_entry {
	const char *name;
	struct gyre_file *file;
	char storage[];
};

static int compare_entries(const void *a, const void *b)
{
	return strcmp(((const struct fs_entry *)a)->name, ((const struct fs_entry *)b)->name);
}

static struct fs_entry *entry_find(struct gyre_fs *fs, const char *name)
{
	struct fs_entry **found =
		tfind(&(struct fs_entry){ .name = name }, &fs->names, compare_entries);

	return found ? *found : NULL;
}

static void entry_free(void *entry)
{
	free(((struct fs_entry *)entry)->file);
	free(entry);
}

static void entry_remove(struct gyre_fs *fs, struct fs_entry *entry)
{
	tdelete(entry, &fs->names, compare_entries);
	entry_free(entry);
}

/* Its file has no blob yet. Made before a commit, since nothing may fail after one. */
static struct fs_entry *entry_add(struct gyre_fs *fs, const char *name)
{
	size_t size = strlen(name) + 1;
	struct fs_entry *entry = malloc(sizeof(*entry) + size);

	if (!entry)
		return NULL;
	entry->name = memcpy(entry->storage, name, size);
	entry->file = calloc(1, sizeof(*entry->file));
	if (!entry->file || !tsearch(entry, &fs->names, compare_entries)) {
		entry_free(entry);
		return NULL;
	}
	entry->file->fs = fs;
	return entry;
}

static int check_name(const char *name, struct gyre_error *err)
{
	if (name && *name && strlen(name) <= GYRE_FS_NAME_MAX && !strchr(name, '/'))
		return 0;
	return gyre_fail(err, -EINVAL, "\"%.300s\" is not a name of 1 to %d bytes without a slash",
			 name ? name : "", GYRE_FS_NAME_MAX);
}

static int check_closed(const struct fs_entry *entry, struct gyre_error *err)
{
	if (entry->file->opens)
		return gyre_fail(err, -EBUSY, "file \"%s\" is open; close it first", entry->name);
	return 0;
}

static int delete_file(struct gyre_fs *fs, struct fs_entry *entry, struct gyre_error *err)
{
	const struct gyre_blob_change change = { .blob = entry->file->blob };
	int rc = check_closed(entry, err);

	if (!rc)
		rc = gyre_blob_store_commit(fs->store, &change, 1, err);
	if (!rc)
		entry_remove(fs, entry);
	return rc;
}

static int create_file(struct gyre_fs *fs, struct gyre_fs_request *request)
{
	char text[FS_SIZE_TEXT];
	const struct gyre_blob_attr attrs[] = { { "name", request->name, strlen(request->name) },
						fs_size_attr(0, text) };
	const struct gyre_blob_options options = {
		.size = sizeof(options),
		.bytes = (uint64_t)FIRST_CLUSTERS * fs->cluster_size,
		.thin = true,
		.attrs = attrs,
		.attr_count = GYRE_ARRAY_SIZE(attrs),
	};
	struct fs_entry *entry = entry_add(fs, request->name);
	int rc;

	if (!entry)
		return gyre_fail_nomem(request->err);
	rc = gyre_blob_create(fs->store, &options, &entry->file->blob, request->err);
	if (rc)
		entry_remove(fs, entry);
	else if ((rc = fs_file_open(entry->file, request->err)))
		delete_file(fs, entry, NULL);
	else
		request->file = entry->file;
	return rc;
}

static int rename_file(struct gyre_fs *fs, struct fs_entry *from, const char *name,
		       struct gyre_error *err)
{
	struct fs_entry *to = entry_find(fs, name);
	struct gyre_file *file = from->file;
	uint64_t size = file->size;
	char text[FS_SIZE_TEXT];
	/* The deletion is first, so that its room in the metadata is there for the new name. */
	const struct gyre_blob_change changes[] = { { .blob = to ? to->file->blob : NULL },
						    { file->blob, { "name", name, strlen(name) } },
						    { file->blob, fs_size_attr(size, text) } };
	bool is_new = !to, replaces = to && to != from;
	int rc;

	if (replaces && (rc = check_closed(to, err)))
		return rc;
	if (is_new && !(to = entry_add(fs, name)))
		return gyre_fail_nomem(err);
	rc = gyre_blob_store_commit(fs->store, changes + !replaces, 2 + replaces, err);
	if (rc) {
		if (is_new)
			entry_remove(fs, to);
		return rc;
	}
	file->committed_size = size;
	if (to == from)
		return 0;
	from->file = to->file;
	to->file = file;
	entry_remove(fs, from);
	return 0;
}

static void list_entry(const void *node, VISIT visit, void *arg)
{
	const char *name = (*(struct fs_entry *const *)node)->name;
	struct gyre_fs_request *request = arg;
	size_t size = strlen(name) + 1;

	if (visit != postorder && visit != leaf)
		return;
	if (request->result + size <= request->length)
		memcpy((char *)request->data + request->result, name, size);
	request->result += (int64_t)size;
}

int64_t fs_names_run(struct gyre_fs *fs, struct gyre_fs_request *request)
{
	struct gyre_error *err = request->err;
	struct fs_entry *entry;
	int rc;

	if (request->op == GYRE_FS_LIST) {
		twalk_r(fs->names, list_entry, request);
		return request->result;
	}
	if ((rc = check_name(request->name, err)))
		return rc;
	entry = entry_find(fs, request->name);
	if (request->op == GYRE_FS_CREATE)
		return entry ? gyre_fail(err, -EEXIST, "file \"%s\" already exists", entry->name)
			     : create_file(fs, request);
	if (!entry)
		return gyre_fail(err, -ENOENT, "No such file or directory: \"%s\"", request->name);
	if (request->op == GYRE_FS_DELETE)
		return delete_file(fs, entry, err);
	if (request->op == GYRE_FS_RENAME)
		return check_name(request->new_name, err)
			       ?: rename_file(fs, entry, request->new_name, err);
	rc = fs_file_open(entry->file, err);
	request->file = rc ? NULL : entry->file;
	return rc;
}

static int adopt(struct gyre_fs *fs, struct gyre_blob *blob, struct gyre_error *err)
{
	const struct gyre_blob_attr *name = gyre_blob_get_attr(blob, "name");
	const struct gyre_blob_attr *size = gyre_blob_get_attr(blob, "size");
	struct gyre_blob_info info = { .size = sizeof(info) };
	char uuid[GYRE_UUID_TEXT_SIZE];
	struct fs_entry *entry;
	uint64_t bytes;

	gyre_blob_get_info(blob, &info);
	if (!name || !size || check_name(name->value, NULL) || entry_find(fs, name->value) ||
	    parse_uint(size->value, 0, info.bytes, &bytes, NULL))
		return gyre_fail(err, -EUCLEAN, "blob %s has no name and size that make it a file",
				 gyre_uuid_format(&info.uuid, uuid));
	entry = entry_add(fs, name->value);
	if (!entry)
		return gyre_fail_nomem(err);
	entry->file->blob = blob;
	entry->file->size = entry->file->committed_size = bytes;
	return 0;
}

/* A crash can leave a file with clusters past its end. Opening it gives them back. */
static void reclaim(const void *node, VISIT visit, void *arg)
{
	struct gyre_file *file = (*(struct fs_entry *const *)node)->file;
	struct gyre_blob_info info = { .size = sizeof(info) };

	if (visit != postorder && visit != leaf)
		return;
	gyre_blob_get_info(file->blob, &info);
	if (info.owned_clusters > GYRE_DIV_UP(file->size, file->fs->cluster_size) &&
	    !fs_file_open(file, NULL))
		fs_file_close(file, NULL);
}

static void fs_free(struct gyre_fs *fs)
{
	tdestroy(fs->names, entry_free);
	free(fs);
}

int gyre_fs_mount(struct gyre_blob_store *store, struct gyre_fs **result, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	struct gyre_fs *fs;

	gyre_blob_store_get_info(store, &info);
	if (strcmp(info.type, GYRE_FS_TYPE) != 0)
		return gyre_fail(err, -EMEDIUMTYPE, "the store is of type \"%s\", not \"%s\"",
				 info.type, GYRE_FS_TYPE);
	fs = malloc(sizeof(*fs));
	if (!fs)
		return gyre_fail_nomem(err);
	*fs = (struct gyre_fs){ .store = store,
				.block_size = info.block_size,
				.cluster_size = info.cluster_size,
				.home = gyre_bdev_choose_home() };
	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(store, blob));) {
		int rc = adopt(fs, blob, err);

		if (rc) {
			fs_free(fs);
			return rc;
		}
	}
	twalk_r(fs->names, reclaim, NULL);
	*result = fs;
	return 0;
}

int gyre_fs_unmount(struct gyre_fs *fs, struct gyre_error *err)
{
	GYRE_CONTROL_CALL(err);

	if (fs->open_files)
		return gyre_fail(err, -EBUSY, "%u files are open; close them first",
				 fs->open_files);
	fs_free(fs);
	return 0;
}
