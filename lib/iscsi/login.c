/* Login (RFC 7143, section 6.3): who is asking for what, the stages, and starting the session. */
#include "iscsi/conn.h"
#include "util/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define CURRENT_STAGE(flags) ((flags) >> 2 & 3)
#define NEXT_STAGE(flags)    ((flags)&3)

static enum iscsi_login_status refuse(const struct iscsi_session *session,
				      enum iscsi_login_status status, const char *why)
{
	char peer[ISCSI_ADDRESS_SIZE];

	iscsi_refused_logins++;
	gyre_log_limited(GYRE_LOG_WARNING, "iSCSI login of \"%s\" from %s refused: %s",
			 session->initiator, iscsi_address_format(&session->peer, peer), why);
	return status;
}

static enum iscsi_login_status malformed(const struct iscsi_session *session, const char *why)
{
	return refuse(session, ISCSI_LOGIN_INITIATOR_ERROR, why);
}

static const struct iscsi_auth *auth_of(const struct iscsi_session *session)
{
	if (session->target)
		return &session->target->auth;
	return session->group->has_auth ? &session->group->auth : &iscsi_options()->auth;
}

/* A TSIH asks to join a session, which would then have two connections. */
static enum iscsi_login_status refuse_to_join(const struct iscsi_session *session, uint16_t tsih)
{
	iscsi_for_each_session(other) {
		if (other->tsih == tsih && !other->doomed)
			return refuse(session, ISCSI_LOGIN_TOO_MANY_CONNECTIONS,
				      "a session has only one connection");
	}
	return refuse(session, ISCSI_LOGIN_NO_SESSION, "its TSIH names no session");
}

static enum iscsi_login_status check_header(struct iscsi_session *session)
{
	const struct iscsi_header *request = &session->exchange.request;
	unsigned int stage = CURRENT_STAGE(request->flags), next = NEXT_STAGE(request->flags);

	if (!session->begun) {
		session->begun = true;
		session->stage = stage == ISCSI_STAGE_OPERATIONAL ? stage : ISCSI_STAGE_SECURITY;
		session->cid = be16toh(request->cid);
		memcpy(session->isid, request->isid, sizeof(session->isid));
	}
	if (request->version_min)
		return refuse(session, ISCSI_LOGIN_BAD_VERSION, "only version 0 exists");
	if (request->tsih)
		return refuse_to_join(session, be16toh(request->tsih));
	if (memcmp(session->isid, request->isid, sizeof(session->isid)) != 0)
		return malformed(session, "its ISID has changed");
	if (stage != session->stage)
		return malformed(session, "it is in the wrong stage");
	if ((request->flags & ISCSI_TRANSIT) &&
	    (next <= stage || next == 2 || (request->flags & ISCSI_CONTINUE)))
		return malformed(session, "it asks for an impossible change of stage");
	return ISCSI_LOGIN_OK;
}

static enum iscsi_login_status choose_target(struct iscsi_session *session, const char *name)
{
	struct iscsi_target *target = iscsi_target_find(name, NULL);
	struct text *out = &session->exchange.out;
	uint32_t tag = session->group->tag;
	const union sock_address *elsewhere;
	char text[ISCSI_ADDRESS_SIZE];

	if (!target)
		return refuse(session, ISCSI_LOGIN_NOT_FOUND, "there is no such target node");
	if (!iscsi_target_admits(target, tag, session->initiator, &session->peer))
		return refuse(session, ISCSI_LOGIN_NOT_AUTHORIZED,
			      "no initiator group that is mapped to this portal group admits it");
	elsewhere = iscsi_redirect_find(target, tag);
	if (elsewhere) {
		text_add(out, "TargetAddress", "%s", iscsi_address_format(elsewhere, text));
		return ISCSI_LOGIN_MOVED;
	}
	session->target = target;
	text_add(out, "TargetPortalGroupTag", "%u", tag);
	return ISCSI_LOGIN_OK;
}

static enum iscsi_login_status identify(struct iscsi_session *session, struct text_pairs *pairs)
{
	const char *initiator = text_take(pairs, "InitiatorName");
	const char *type = text_take(pairs, "SessionType");
	const char *name = text_take(pairs, "TargetName");
	bool discovery = type && !strcmp(type, "Discovery");

	text_take(pairs, "InitiatorAlias");
	/* Some initiators say it all again in each stage. */
	if (session->initiator[0]) {
		if ((initiator && strcasecmp(initiator, session->initiator) != 0) ||
		    (type && discovery != !session->target) ||
		    (name && session->target && strcasecmp(name, session->target->name) != 0))
			return malformed(session, "a name or the session's type has changed");
		return ISCSI_LOGIN_OK;
	}
	if (!initiator || !*initiator)
		return refuse(session, ISCSI_LOGIN_MISSING_PARAMETER, "it has no InitiatorName");
	if (strlen(initiator) > ISCSI_NAME_MAX || !utf8_is_valid(initiator))
		return malformed(session, "its InitiatorName is too long, or not UTF-8");
	for (size_t i = 0; initiator[i]; i++)
		session->initiator[i] = (char)tolower((unsigned char)initiator[i]);
	if (discovery)
		return ISCSI_LOGIN_OK;
	if (type && strcmp(type, "Normal") != 0)
		return refuse(session, ISCSI_LOGIN_BAD_SESSION_TYPE, "its SessionType is unknown");
	if (!name)
		return refuse(session, ISCSI_LOGIN_MISSING_PARAMETER, "it has no TargetName");
	return choose_target(session, name);
}

/* Answers the keys, and sets the reply's flags if the stage may change. */
static enum iscsi_login_status take_keys(struct iscsi_session *session)
{
	struct iscsi_exchange *exchange = &session->exchange;
	bool transit = exchange->request.flags & ISCSI_TRANSIT;
	enum iscsi_login_status status;
	struct text_pairs pairs;
	const char *fault = NULL;

	if (!text_split(&exchange->in, &pairs))
		return malformed(session,
				 "its text is malformed, or has a key twice, or more than 128");
	status = identify(session, &pairs);
	if (status)
		return status;
	if (session->stage == ISCSI_STAGE_SECURITY) {
		fault = chap_step(&session->chap, auth_of(session), &pairs, &exchange->out);
		transit &= !chap_is_midway(&session->chap);
	}
	if (!fault && (transit || session->stage != ISCSI_STAGE_SECURITY) &&
	    !chap_satisfies(&session->chap, auth_of(session)))
		fault = "it has not authenticated as required";
	if (fault)
		return refuse(session, ISCSI_LOGIN_NOT_AUTHENTICATED, fault);
	fault = iscsi_negotiate(session, &pairs, &exchange->out);
	if (fault)
		return malformed(session, fault);
	if (exchange->out.length > ISCSI_DEFAULT_SEGMENT)
		return malformed(session, "the answers to its keys do not fit in a PDU");
	if (transit)
		exchange->reply.flags |= ISCSI_TRANSIT | NEXT_STAGE(exchange->request.flags);
	return ISCSI_LOGIN_OK;
}

static enum iscsi_login_status attach_to_target(struct iscsi_session *session)
{
	char initiator_port[SCSI_NAME_SIZE], target_port[SCSI_NAME_SIZE];
	struct iscsi_target *target = session->target;
	const uint8_t *isid = session->isid;
	const struct scsi_nexus_options options = { initiator_port, target_port,
						    session->group->tag };
	struct gyre_error err;

	if (iscsi_attached_sessions >= iscsi_options()->max_sessions)
		return refuse(session, ISCSI_LOGIN_NO_RESOURCES,
			      "max_sessions is reached; raise it with iscsi_set_options");
	snprintf(initiator_port, sizeof(initiator_port), "%s,i,0x%02x%02x%02x%02x%02x%02x",
		 session->initiator, isid[0], isid[1], isid[2], isid[3], isid[4], isid[5]);
	snprintf(target_port, sizeof(target_port), "%s,t,0x%04x", target->name,
		 session->group->tag);
	if (scsi_nexus_create(target->device, &options, &session->nexus, &err))
		return refuse(session, ISCSI_LOGIN_NO_RESOURCES, err.message);
	session->params.depth = GYRE_MIN(target->queue_depth, iscsi_options()->max_queue_depth);
	iscsi_session_attach(session);
	target->logins++;
	return ISCSI_LOGIN_OK;
}

/* Leaves the session parked if it has to wait, since the old one's writes could still land. */
static enum iscsi_login_status start_session(struct iscsi_session *session)
{
	const struct iscsi_target *target = session->target;
	const struct iscsi_params *params = &session->params;
	enum iscsi_login_status status;

	if (target) {
		if (target->header_digest > params->header_digest ||
		    target->data_digest > params->data_digest)
			return malformed(session, "it does not use a digest that is required");
		if (params->first_burst > params->max_burst &&
		    (params->immediate_data || !params->initial_r2t))
			return malformed(session,
					 "it leaves FirstBurstLength above MaxBurstLength");
		session->parked =
			!iscsi_options()->allow_duplicated_isid && iscsi_session_end_twins(session);
		status = session->parked ? ISCSI_LOGIN_OK : attach_to_target(session);
		if (session->parked || status)
			return status;
	}
	iscsi_session_give_tsih(session);
	session->exchange.reply.tsih = htobe16(session->tsih);
	session->exchange.outcome = ISCSI_ENTER;
	log_debug(iscsi_log, "connection %u: \"%s\" has logged in to %s", session->id,
		  session->initiator, target ? target->name : "discovery");
	return ISCSI_LOGIN_OK;
}

static void conclude(struct iscsi_session *session, enum iscsi_login_status status)
{
	struct iscsi_exchange *exchange = &session->exchange;
	struct iscsi_header *reply = &exchange->reply;

	if (exchange->out.failed)
		status = refuse(session, ISCSI_LOGIN_NO_RESOURCES, "out of memory");
	if (!status && NEXT_STAGE(reply->flags) == ISCSI_STAGE_FULL_FEATURE)
		status = start_session(session);
	if (session->parked)
		return;
	exchange->length = !status || status == ISCSI_LOGIN_MOVED ? exchange->out.length : 0;
	if (status) {
		reply->flags = 0;
		reply->login_status = htobe16(status);
		exchange->outcome = ISCSI_END;
	} else if (reply->flags & ISCSI_TRANSIT) {
		session->stage = NEXT_STAGE(reply->flags);
	}
	iscsi_conn_signal(iscsi_conn_of(session), ISCSI_SIGNAL_REPLY);
}

void iscsi_login_resume(struct iscsi_session *session)
{
	if (!session->doomed)
		conclude(session, ISCSI_LOGIN_OK);
}

void iscsi_login_answer(struct gyre_work *chore)
{
	struct iscsi_session *session =
		gyre_container_of(chore, struct iscsi_session, exchange.chore);
	struct iscsi_exchange *exchange = &session->exchange;
	const struct iscsi_header *request = &exchange->request;
	enum iscsi_login_status status;

	if (session->doomed)
		return;
	text_clear(&exchange->out);
	exchange->reply =
		(struct iscsi_header){ ISCSI_LOGIN_RESPONSE, CURRENT_STAGE(request->flags) << 2,
				       .itt = request->itt };
	memcpy(exchange->reply.isid, request->isid, sizeof(request->isid));
	status = check_header(session);
	if (!status && !(request->flags & ISCSI_CONTINUE)) {
		status = take_keys(session);
		text_clear(&exchange->in);
	}
	conclude(session, status);
}
