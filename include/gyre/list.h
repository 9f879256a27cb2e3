/* An intrusive, circular, doubly linked list. Any thread, under a lock of its own if need be. */
#ifndef GYRE_LIST_H
#define GYRE_LIST_H

#include <gyre/base.h>

/* A list's head, or a member's link. A link that is on no list points at itself. */
struct gyre_list {
	struct gyre_list *next, *prev;
};

#define GYRE_LIST_INIT(head)     \
	{                        \
		&(head), &(head) \
	}

static inline void gyre_list_init(struct gyre_list *list)
{
	list->next = list->prev = list;
}

static inline bool gyre_list_empty(const struct gyre_list *list)
{
	return list->next == list;
}

static inline void gyre_list_append(struct gyre_list *list, struct gyre_list *link)
{
	link->next = list;
	link->prev = list->prev;
	list->prev->next = link;
	list->prev = link;
}

/* Harmless on a link that was initialised or already removed. */
static inline void gyre_list_remove(struct gyre_list *link)
{
	link->prev->next = link->next;
	link->next->prev = link->prev;
	gyre_list_init(link);
}

/* The list must not be empty. */
#define gyre_list_first(list, type, member) gyre_container_of((list)->next, type, member)

/* These declare item as a pointer to type. In the safe form the body may remove item. */
#define gyre_list_for_each(type, item, list, member)                       \
	for (type *item = NULL, *item##_at = (type *)(void *)(list)->next; \
	     (void *)item##_at != (const void *)(list) &&                  \
	     (item = gyre_container_of(item##_at, type, member), true);    \
	     item##_at = (type *)(void *)item->member.next)
#define gyre_list_for_each_safe(type, item, list, member)                  \
	for (type *item = NULL, *item##_at = (type *)(void *)(list)->next; \
	     (void *)item##_at != (const void *)(list) &&                  \
	     (item = gyre_container_of(item##_at, type, member),           \
	     item##_at = (type *)(void *)item->member.next, true);)

#endif
