# make schema rewrites scripts/rpc_schema.jsonl and the manual's tables from the method tables.
# They are committed, so that rpc.py works with no build. It also settles a merge conflict in them.

.PHONY: schema
schema: $(patsubst %,$(B)/bin/%,$(filter nvmf_tgt bdevperf,$(APPS)))
	@python3 -B scripts/gen_schema.py $^
