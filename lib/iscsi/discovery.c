/* Text requests after login, and SendTargets (RFC 7143, appendix C) above all. */
#include "iscsi/conn.h"

#include <string.h>

/* There is one exchange at a time, so one tag serves to continue any. */
#define MORE_TAG 0

static bool is_open_to(const struct iscsi_session *session, const struct iscsi_target *target,
		       const struct iscsi_portal_group *group)
{
	return !group->private && group->started &&
	       iscsi_target_admits(target, group->tag, session->initiator, &session->peer);
}

static void add_portals(const struct iscsi_session *session, const struct iscsi_portal_group *group,
			struct text *out)
{
	char text[ISCSI_ADDRESS_SIZE];

	for (size_t i = 0; i < group->count; i++) {
		union sock_address address = group->portals[i].address;

		/* Of a wildcard's addresses, only the one that was used is known to work. */
		if (sock_address_is_wildcard(&address)) {
			if (address.any.sa_family != session->local.any.sa_family)
				continue;
			address = session->local;
			address.v4.sin_port = group->portals[i].address.v4.sin_port;
		}
		text_add(out, "TargetAddress", "%s,%u", iscsi_address_format(&address, text),
			 group->tag);
	}
}

static void add_target(const struct iscsi_session *session, const struct iscsi_target *target,
		       struct text *out)
{
	bool named = false;

	iscsi_for_each(struct iscsi_portal_group, group, &iscsi_portal_group_class) {
		if (!is_open_to(session, target, group))
			continue;
		if (!named)
			text_add(out, "TargetName", "%s", target->name);
		named = true;
		add_portals(session, group, out);
	}
}

static void send_targets(const struct iscsi_session *session, const char *which, struct text *out)
{
	bool all = !strcmp(which, "All");

	/* A normal session has not passed discovery's authentication. */
	if (session->target) {
		if (!*which || !strcasecmp(which, session->target->name))
			add_target(session, session->target, out);
		else if (all)
			text_add(out, "SendTargets", "Reject");
		return;
	}
	iscsi_for_each(struct iscsi_target, target, &iscsi_target_class)
		if (all || !strcasecmp(which, target->name))
			add_target(session, target, out);
}

/* Returns 0, or the reason to reject the request. */
static unsigned int take_request(struct iscsi_session *session)
{
	struct iscsi_exchange *exchange = &session->exchange;
	const struct iscsi_header *request = &exchange->request;
	struct text_pairs pairs;
	const char *which;

	exchange->offset += exchange->length;
	if (request->ttt != ISCSI_NO_TAG) {
		if (request->ttt != exchange->reply.ttt || request->itt != exchange->reply.itt)
			return ISCSI_REJECT_INVALID_FIELD;
		if (exchange->offset < exchange->out.length)
			return exchange->in.length ? ISCSI_REJECT_PROTOCOL : 0;
	}
	text_clear(&exchange->out);
	exchange->offset = 0;
	if (request->flags & ISCSI_CONTINUE)
		return request->flags & ISCSI_FINAL ? ISCSI_REJECT_PROTOCOL : 0;
	if (!text_split(&exchange->in, &pairs))
		return ISCSI_REJECT_PROTOCOL;
	text_take(&pairs, "InitiatorAlias");
	which = text_take(&pairs, "SendTargets");
	if (which)
		send_targets(session, which, &exchange->out);
	iscsi_negotiate(session, &pairs, &exchange->out);
	text_clear(&exchange->in);
	return exchange->out.failed ? ISCSI_REJECT_NO_RESOURCES : 0;
}

void iscsi_text_answer(struct gyre_work *chore)
{
	struct iscsi_session *session =
		gyre_container_of(chore, struct iscsi_session, exchange.chore);
	struct iscsi_exchange *exchange = &session->exchange;
	struct iscsi_header *reply = &exchange->reply;
	unsigned int reason = take_request(session);
	size_t left;

	if (reason) {
		text_clear(&exchange->in);
		text_clear(&exchange->out);
		exchange->offset = 0;
	}
	left = exchange->out.length - exchange->offset;
	exchange->length = GYRE_MIN(left, session->params.send_segment);
	exchange->outcome = ISCSI_GO_ON;
	*reply = (struct iscsi_header){ reason ? ISCSI_REJECT : ISCSI_TEXT_RESPONSE, 0, reason,
					.itt = exchange->request.itt, .ttt = MORE_TAG };
	if (exchange->length < left) {
		reply->flags = ISCSI_CONTINUE;
	} else if (reason || (exchange->request.flags & ISCSI_FINAL)) {
		reply->flags = ISCSI_FINAL;
		reply->ttt = ISCSI_NO_TAG;
	}
	iscsi_conn_signal(iscsi_conn_of(session), ISCSI_SIGNAL_REPLY);
}
