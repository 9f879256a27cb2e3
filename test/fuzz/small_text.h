/* The parsers of sizes, masks, identifiers and addresses. */
#ifndef FUZZ_SMALL_TEXT_H
#define FUZZ_SMALL_TEXT_H

/* The first letter of text chooses the parser, which gets the rest. */
void small_text_check(const char *text);

#endif
