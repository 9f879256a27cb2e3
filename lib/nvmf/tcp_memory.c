/* The memory of TCP requests: the structures, and data that a device has lent. */
#include "nvmf/tcp.h"

struct tcp_request *tcp_request_alloc(struct tcp_conn *conn)
{
	struct nvmf_request *base = nvmf_request_alloc(&conn->qpair);

	if (!base)
		return NULL;
	tcp_request_of(base)->damaged = false;
	return tcp_request_of(base);
}

void tcp_request_free(struct tcp_request *request)
{
	nvmf_request_free(&request->base);
}

bool tcp_loans_repay(struct tcp_conn *conn)
{
	for (struct sock_message *message = conn->wire.sender.first;
	     message && conn->qpair.share.loans; message = message->next) {
		struct nvmf_request *request =
			&gyre_container_of(message, struct tcp_request, message)->base;

		if (request->memory != SHARE_LOAN)
			continue;
		request->memory = share_repay(&conn->qpair.share, &request->data);
		if (request->memory == SHARE_NONE)
			return false;
	}
	return true;
}
