/* The release that these headers belong to, for C and C++. rondel::version() gives that of the library. */
#ifndef RONDEL_VERSION_H
#define RONDEL_VERSION_H

#define RONDEL_VERSION_MAJOR 0
#define RONDEL_VERSION_MINOR 1
#define RONDEL_VERSION_PATCH 0

/* The release as one number, for comparisons in the preprocessor: 1.2.3 is 10203. */
#define RONDEL_VERSION_NUMBER \
  (RONDEL_VERSION_MAJOR * 10000 + RONDEL_VERSION_MINOR * 100 + RONDEL_VERSION_PATCH)

#endif
