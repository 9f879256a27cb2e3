/* The operational keys (RFC 7143, section 13): what each may be, and how it is settled. */
#include "iscsi/session.h"
#include "util/parse.h"

#include <string.h>

#define RECEIVE_SEGMENT (256u << 10)
#define LENGTH_MIN	512
#define LENGTH_MAX	0xffffff

enum rule {
	RULE_MIN, /* for Yes and No, that is "and" */
	RULE_MAX,
	RULE_DECLARED,
	RULE_LIST,
	RULE_OBSOLETE,
};

struct key {
	const char *name;
	enum rule rule;
	uint32_t ours;
	uint32_t *result;	/* if it matters */
	uint32_t min, max;	/* of a number */
	const char *choices[2]; /* the words for 0 and 1, if it is not a number */
};

#define NO_YES .choices = { "No", "Yes" }
/* Of those that an initiator cannot set, this one marks that ours has been declared. */
#define SETTLED_OURS (1u << 31)

void iscsi_params_init(struct iscsi_params *params)
{
	*params = (struct iscsi_params){
		.initial_r2t = true,
		.immediate_data = true,
		.send_segment = ISCSI_DEFAULT_SEGMENT,
		.receive_segment = ISCSI_DEFAULT_SEGMENT,
		.max_burst = 256 << 10,
		.first_burst = 64 << 10,
		.depth = 1,
	};
}

static bool parse(const struct key *key, const char *text, uint32_t *value)
{
	uint64_t number;
	int choice;

	if (!key->choices[0] && !key->choices[1]) {
		if (parse_uint(text, key->min, key->max, &number, NULL))
			return false;
		*value = number;
		return true;
	}
	choice = text_choose(text, key->choices, GYRE_ARRAY_SIZE(key->choices));
	*value = choice;
	return choice >= 0 && (key->rule == RULE_LIST || !strchr(text, ','));
}

/* A value that cannot be is answered with Reject, and leaves the default in force. */
static void settle(const struct key *key, const char *text, struct text *out)
{
	uint32_t value;

	if (key->rule == RULE_OBSOLETE || !parse(key, text, &value)) {
		text_add(out, key->name, "Reject");
		return;
	}
	if (key->rule == RULE_MIN)
		value = GYRE_MIN(value, key->ours);
	else if (key->rule == RULE_MAX)
		value = GYRE_MAX(value, key->ours);
	if (key->result)
		*key->result = value;
	if (key->choices[0] || key->choices[1])
		text_add(out, key->name, "%s", key->choices[value]);
	else if (key->rule != RULE_DECLARED)
		text_add(out, key->name, "%u", value);
}

static void declare_ours(struct iscsi_session *session, struct text *out)
{
	if (session->stage != ISCSI_STAGE_OPERATIONAL || (session->settled & SETTLED_OURS))
		return;
	session->settled |= SETTLED_OURS;
	if (session->target) {
		session->params.receive_segment = RECEIVE_SEGMENT;
		if (*session->target->alias)
			text_add(out, "TargetAlias", "%s", session->target->alias);
	}
	text_add(out, "MaxRecvDataSegmentLength", "%u", session->params.receive_segment);
}

/* What MaxBurstLength will be once these pairs are answered, wherever among them it stands. */
static uint32_t coming_max_burst(const struct iscsi_params *params, const struct text_pairs *pairs)
{
	uint64_t offer;

	for (size_t i = 0; i < pairs->count; i++)
		if (!strcmp(pairs->pair[i].key, "MaxBurstLength") &&
		    !parse_uint(pairs->pair[i].value, LENGTH_MIN, LENGTH_MAX, &offer, NULL))
			return GYRE_MIN(offer, ISCSI_MAX_BURST);
	return params->max_burst;
}

const char *iscsi_negotiate(struct iscsi_session *session, const struct text_pairs *pairs,
			    struct text *out)
{
	const struct iscsi_options *options = iscsi_options();
	const struct iscsi_target *target = session->target;
	struct iscsi_params *params = &session->params;
	const struct key keys[] = {
		{ "HeaderDigest", RULE_LIST, .result = &params->header_digest,
		  .choices = { target && target->header_digest ? NULL : "None", "CRC32C" } },
		{ "DataDigest", RULE_LIST, .result = &params->data_digest,
		  .choices = { target && target->data_digest ? NULL : "None", "CRC32C" } },
		{ "MaxRecvDataSegmentLength", RULE_DECLARED, .result = &params->send_segment,
		  .min = LENGTH_MIN, .max = LENGTH_MAX },
		{ "MaxBurstLength", RULE_MIN, ISCSI_MAX_BURST, &params->max_burst,
		  .min = LENGTH_MIN, .max = LENGTH_MAX },
		{ "FirstBurstLength", RULE_MIN,
		  GYRE_MIN(options->first_burst_length, coming_max_burst(params, pairs)),
		  &params->first_burst, .min = LENGTH_MIN, .max = LENGTH_MAX },
		{ "InitialR2T", RULE_MAX, false, &params->initial_r2t, NO_YES },
		{ "ImmediateData", RULE_MIN, options->immediate_data, &params->immediate_data,
		  NO_YES },
		{ "MaxConnections", RULE_MIN, 1, .min = 1, .max = UINT16_MAX },
		{ "MaxOutstandingR2T", RULE_MIN, 1, .min = 1, .max = UINT16_MAX },
		{ "DefaultTime2Wait", RULE_MAX, options->default_time2wait, .max = 3600 },
		{ "DefaultTime2Retain", RULE_MIN, 0, .max = 3600 },
		{ "ErrorRecoveryLevel", RULE_MIN, 0, .max = 2 },
		{ "iSCSIProtocolLevel", RULE_MIN, 1, .max = 31 },
		{ "DataPDUInOrder", RULE_MAX, true, NO_YES },
		{ "DataSequenceInOrder", RULE_MAX, true, NO_YES },
		{ "TaskReporting", RULE_LIST, .choices = { "RFC3720" } },
		{ "RDMAExtensions", RULE_MIN, false, NO_YES },
		{ "IFMarker", RULE_MIN, false, NO_YES },
		{ "OFMarker", RULE_MIN, false, NO_YES },
		{ "IFMarkInt", .rule = RULE_OBSOLETE },
		{ "OFMarkInt", .rule = RULE_OBSOLETE },
	};

	for (const struct text_pair *pair = pairs->pair; pair < pairs->pair + pairs->count;
	     pair++) {
		size_t i = 0;

		while (i < GYRE_ARRAY_SIZE(keys) && strcmp(keys[i].name, pair->key) != 0)
			i++;
		if (i == GYRE_ARRAY_SIZE(keys)) {
			/* It may itself be the answer to one of our declarations. */
			if (strcmp(pair->value, "NotUnderstood") != 0)
				text_add(out, pair->key, "NotUnderstood");
		} else if (session->stage == ISCSI_STAGE_FULL_FEATURE) {
			settle(&keys[i], keys[i].rule == RULE_DECLARED ? pair->value : "", out);
		} else if (session->settled >> i & 1) {
			return "it negotiates a key twice";
		} else {
			session->settled |= 1u << i;
			settle(&keys[i], pair->value, out);
		}
	}
	declare_ours(session, out);
	return NULL;
}
