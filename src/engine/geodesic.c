/* Distances on the Earth. The spheroid's follow Vincenty (1975), Survey Review 23(176). */
#include <math.h>

#include "engine/geometry.h"

#define RADIANS (M_PI / 180)
#define MEAN_RADIUS 6371008.8
#define EQUATOR_RADIUS 6378137.0
#define FLATTENING (1 / 298.257223563)

static double square(double x) {
    return x * x;
}

double sphere_distance(Point a, Point b) {
    double haversine =
        square(sin((b.y - a.y) * RADIANS / 2)) +
        cos(a.y * RADIANS) * cos(b.y * RADIANS) * square(sin((b.x - a.x) * RADIANS / 2));
    return 2 * MEAN_RADIUS * asin(sqrt(haversine > 1 ? 1 : haversine));
}

/* A geodesic on the auxiliary sphere. */
typedef struct {
    double length;       /* in radians */
    double sin_azimuth;  /* where it crosses the equator */
    double cos_midpoint; /* of twice the arc from that crossing to its middle */
} Arc;

/* By how much its longitude on the sphere exceeds that on the spheroid. */
static double longitude_excess(Arc arc) {
    double cos2 = 1 - square(arc.sin_azimuth), m = arc.cos_midpoint;
    double c = FLATTENING / 16 * cos2 * (4 + FLATTENING * (4 - 3 * cos2));
    return (1 - c) * FLATTENING * arc.sin_azimuth *
           (arc.length + c * sin(arc.length) * (m + c * cos(arc.length) * (2 * m * m - 1)));
}

static double metres(Arc arc) {
    double u2 = (1 - square(arc.sin_azimuth)) * (1 / square(1 - FLATTENING) - 1);
    double a = 1 + u2 / 16384 * (4096 + u2 * (-768 + u2 * (320 - 175 * u2)));
    double b = u2 / 1024 * (256 + u2 * (-128 + u2 * (74 - 47 * u2)));
    double m = arc.cos_midpoint, s = sin(arc.length);
    double shortfall = b * s *
                       (m + b / 4 *
                                (cos(arc.length) * (2 * m * m - 1) -
                                 b / 6 * m * (4 * s * s - 3) * (4 * m * m - 3)));
    return EQUATOR_RADIUS * (1 - FLATTENING) * a * (arc.length - shortfall);
}

/* u and v are reduced latitudes. */
static Arc arc_by_longitude(double u, double v, double longitude) {
    double s = hypot(cos(v) * sin(longitude), cos(u) * sin(v) - sin(u) * cos(v) * cos(longitude));
    double c = sin(u) * sin(v) + cos(u) * cos(v) * cos(longitude);
    double sin_azimuth = s > 0 ? cos(u) * cos(v) * sin(longitude) / s : 0;
    double cos2 = 1 - square(sin_azimuth);
    return (Arc){atan2(s, c), sin_azimuth, cos2 > 1e-15 ? c - 2 * sin(u) * sin(v) / cos2 : 0};
}

/* Near the antipode the iteration fails, but with u <= -|v| the longitude reached grows with the
 * azimuth of departure (Karney 2013, Journal of Geodesy 87), so that bisection finds it. */
static Arc arc_by_bisection(double u, double v, double longitude) {
    enum { HALVINGS = 52 };
    double low = 0, high = M_PI;
    Arc arc;
    for (int i = 0; i < HALVINGS; i++) {
        double azimuth = (low + high) / 2, east = sin(azimuth) * cos(u),
               north = cos(azimuth) * cos(u);
        double arrival = sqrt(fmax(0, square(north) + square(cos(v)) - square(cos(u))));
        double from = atan2(sin(u), north), to = atan2(sin(v), arrival);
        arc = (Arc){to - from, east, cos(from + to)};
        double reached = atan2(east * sin(v), arrival) - atan2(east * sin(u), north);
        *(reached - longitude_excess(arc) < longitude ? &low : &high) = azimuth;
    }
    return arc;
}

double spheroid_distance(Point a, Point b) {
    enum { ITERATIONS = 20 };
    double u = atan((1 - FLATTENING) * tan(a.y * RADIANS)),
           v = atan((1 - FLATTENING) * tan(b.y * RADIANS));
    double longitude = fabs(remainder(b.x - a.x, 360)) * RADIANS, on_sphere = longitude;
    if (isnan(u + v + longitude)) return NAN;
    for (int i = 0; i < ITERATIONS && on_sphere <= M_PI; i++) {
        Arc arc = arc_by_longitude(u, v, on_sphere);
        double next = longitude + longitude_excess(arc);
        if (fabs(next - on_sphere) < 1e-13 && longitude < M_PI) return metres(arc);
        on_sphere = next;
    }
    double far = fabs(u) >= fabs(v) ? u : v, near = fabs(u) >= fabs(v) ? v : u;
    return metres(arc_by_bisection(-fabs(far), far > 0 ? -near : near, longitude));
}
