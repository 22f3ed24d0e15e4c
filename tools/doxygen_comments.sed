# Turns the headers' plain comments into Doxygen's, so that the headers need no markup.

# The first comment describes the file.
1s|^//|/// @file\n///|
1s|^/\*|/** @file\n *|
# An example is indented by three spaces, and Markdown wants more.
s|^//   |///       |
# A comment on a line of its own describes what follows, and one after code describes that code.
s,^( *)//( |$),\1///\2,
/NOLINT/!s|^( *)/\* |\1/** |
/\/\/ (namespace|NOLINT)/!s|([;,)] +)// |\1///< |
s|([;,0-9] +)/\* |\1/**< |
