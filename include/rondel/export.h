/* RONDEL_API marks what a shared build of Rondel exports. All else in the library is hidden. */
#ifndef RONDEL_EXPORT_H
#define RONDEL_EXPORT_H

#define RONDEL_API __attribute__((visibility("default")))

#endif
