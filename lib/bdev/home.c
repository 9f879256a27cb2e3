/* Carries requests to the one core that has a layer's state, and back. */
#include <gyre/bdev_layer.h>

unsigned int gyre_bdev_choose_home(void)
{
	GYRE_CONTROL_SCOPE;
	static unsigned int turn;
	unsigned int own = 0;

	/* A lent core can go unpolled for milliseconds. Those are numbered last. */
	for (; own < gyre_core_count(); own++) {
		struct gyre_core_info info = { .size = sizeof(info) };

		gyre_core_get_info(own, &info);
		if (info.lent)
			break;
	}
	return own ? turn++ % own : 0;
}

void gyre_bdev_move(unsigned int core, struct gyre_bdev_request *request,
		    void (*fn)(struct gyre_work *work))
{
	request->work.fn = fn;
	if ((int)core == gyre_core_current())
		fn(&request->work);
	else
		gyre_send(core, &request->work);
}

static void complete_here(struct gyre_work *work)
{
	struct gyre_bdev_request *request = gyre_container_of(work, struct gyre_bdev_request, work);

	gyre_bdev_complete(request, request->status);
}

void gyre_bdev_complete_on(unsigned int core, struct gyre_bdev_request *request, uint16_t status)
{
	request->status = status;
	gyre_bdev_move(core, request, complete_here);
}
