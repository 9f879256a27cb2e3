/* Carries requests between the reactors and the control side. */
#include "nvmf/nvmf.h"

static void arrive(struct gyre_work *work)
{
	struct nvmf_request *request = gyre_container_of(work, struct nvmf_request, work);

	request->then(request);
}

void nvmf_request_to_control(struct nvmf_request *request, void (*then)(struct nvmf_request *))
{
	request->then = then;
	request->work.fn = arrive;
	chore_post(&request->work);
}

void nvmf_request_to_core(struct nvmf_request *request, unsigned int core,
			  void (*then)(struct nvmf_request *))
{
	request->then = then;
	request->work.fn = arrive;
	gyre_send(core, &request->work);
}

static void complete_at_home(struct nvmf_request *request)
{
	nvmf_request_complete(request, request->status);
}

void nvmf_request_return(struct nvmf_request *request, uint16_t status)
{
	request->status = status;
	nvmf_request_to_core(request, request->qpair->core, complete_at_home);
}
