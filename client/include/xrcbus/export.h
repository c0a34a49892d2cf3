// Marks the names that libxrcbus.so exports.

#ifndef XRCBUS_EXPORT_H_
#define XRCBUS_EXPORT_H_

#define XRCBUS_EXPORT __attribute__((visibility("default")))

#endif  // XRCBUS_EXPORT_H_
