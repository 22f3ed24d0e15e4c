/* RONDEL_API marks what a shared build of Rondel exports. All else in the library is hidden. */
#ifndef RONDEL_EXPORT_H
#define RONDEL_EXPORT_H

#if !defined(_WIN32)
#define RONDEL_API __attribute__((visibility("default")))
#elif defined(RONDEL_BUILDS_DLL)
#define RONDEL_API __declspec(dllexport)
#else
#define RONDEL_API
#endif

#endif
