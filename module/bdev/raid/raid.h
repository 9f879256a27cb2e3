/* An array and its members, as the files of the RAID module share them. */
#ifndef RAID_H
#define RAID_H

#include <gyre/bdev_layer.h>
#include <gyre/bdev_store.h>
#include <gyre/log.h>

#define RAID_MAX_MEMBERS 255
#define RAID_MAX_MIRRORS 32
#define RAID_NAME_SIZE	 64

/* Superblocks hold these values. */
enum raid_level {
	RAID_STRIPE,
	RAID_MIRROR,
	RAID_CONCAT,
};

struct superblock;

/* A place in the array. It is vacant, waits for a bdev, or has one. */
struct raid_member {
	struct gyre_bdev_handle *handle;
	uint64_t start, end; /* in a concat, the array's blocks that it holds */
	uint64_t blocks;     /* of data; 0 until the array first starts */
	char *name;	     /* of the bdev that it has or waits for, if that is known */
	struct gyre_uuid uuid;
	uint64_t id; /* tells its holder from earlier ones; 0 until the array first starts */

	/* From the holder's own superblock. */
	uint64_t sequence, in_sync;
	unsigned int spare_copy; /* the one to overwrite first */
};

/* Reactors read what does not change while it has a bdev. Changes need the object busy. */
struct raid {
	struct gyre_bdev *bdev; /* NULL unless it is online */
	struct mirror *mirror;	/* NULL unless it is one */
	uint64_t data_offset;
	unsigned int count, strip_shift;
	int count_shift; /* -1 unless count is a power of two */

	struct gyre_object *object;
	struct gyre_bdev_driver driver;
	struct gyre_uuid uuid;
	enum raid_level level;
	uint32_t strip_size_kb, block_size;
	bool superblock;
	bool force;	  /* a new array may overwrite what its members hold */
	bool established; /* it has a layout, and so perhaps data */
	bool examined;	  /* no call made it */
	bool was_online, shutting_down;
	bool removing;		    /* a task of removal.c has it, or waits for it */
	uint64_t sequence, settled; /* as in a superblock */

	struct raid_member members[];
};

struct raid_shape {
	const char *name;
	struct gyre_uuid uuid;
	enum raid_level level;
	uint32_t strip_size_kb;
	unsigned int count;
	bool superblock;
};

#define raid_for_each_member(member, raid)                             \
	for (__typeof__(&(raid)->members[0]) member = (raid)->members; \
	     (member) < (raid)->members + (raid)->count; (member)++)

static inline const char *raid_name(const struct raid *raid)
{
	return gyre_object_name(raid->object);
}

static inline const struct gyre_bdev_info *handle_info(const struct gyre_bdev_handle *handle)
{
	return gyre_bdev_get_info(gyre_bdev_of(handle));
}

static inline unsigned int member_slot(const struct raid *raid, const struct raid_member *member)
{
	return member - raid->members;
}

/* array.c. Those that take an array need it busy. */
extern const struct gyre_object_class raid_class;
/* The new array is busy, and has no members. */
int raid_create(const struct raid_shape *shape, struct raid **result, struct gyre_error *err);
int raid_lock(const char *name, struct raid **result, struct gyre_error *err);
/* Oldest first, from NULL. Do not wait in between. */
struct raid *raid_next(const struct raid *previous);
/* Destroys the arrays that have had members and have none left. No array may be busy. */
void raid_forget_deserted(void);
bool raid_needs(const struct raid *raid, const struct raid_member *member);
/* Goes online if it has the members that it needs. Lacking some is no failure. */
int raid_try_start(struct raid *raid, struct gyre_error *err);
int raid_stop(struct raid *raid, struct gyre_error *err);
int raid_erase_superblocks(struct raid *raid, struct gyre_error *err);
/* Takes up the room that its members have gained. */
void raid_grow(struct raid *raid);

/* layout.c */
/* How many blocks of data a member could hold in its bdev as that is now. */
uint64_t layout_capacity(const struct raid *raid, const struct gyre_bdev_handle *handle);
/* Takes the block size, and what follows from it, from a member. */
int layout_set_format(struct raid *raid, const struct gyre_bdev_handle *handle,
		      struct gyre_error *err);
/* Sizes the members of a new array, or enlarges them where no block would move. */
void layout_fit(struct raid *raid);
uint64_t layout_blocks(const struct raid *raid);

/* member.c. The array must be busy. */
/* Claims a bdev. One that is new to the array gets place, or with NULL a free one. */
int member_add(struct raid *raid, const char *name, struct raid_member *place, bool force,
	       struct gyre_error *err);
/* Claims a bdev only if its superblock gives it a place. */
int member_return(struct raid *raid, const char *name, struct gyre_error *err);
int member_remove(struct raid *raid, struct raid_member *member, struct gyre_error *err);
/* Closes a member that no request can reach any more. */
int member_release(struct raid *raid, struct raid_member *member, struct gyre_error *err);
bool member_is_named(const struct raid_member *member, const char *name);
void member_assign_id(struct raid_member *member);

/* removal.c. The array must not be busy. After -ETIMEDOUT the removal may still go on. */
struct raid_member *raid_find_member(struct raid *raid, const char *name);
/* It must have that member. */
int raid_remove_member(struct raid *raid, const char *name, struct gyre_error *err);
int raid_delete(struct raid *raid, bool clear_sb, struct gyre_error *err);

/* stripe.c: the I/O path of RAID 0 and concat. */
void stripe_fill_driver(struct raid *raid, struct gyre_bdev_info *info);

/* raid_rpc.c */
void raid_save(const struct raid *raid, struct gyre_json_writer *writer);

/* report.c */
const char *raid_state_name(const struct raid *raid);
const char *raid_level_name(enum raid_level level);
void raid_describe(const struct raid *raid, struct gyre_json_writer *writer);

#endif
