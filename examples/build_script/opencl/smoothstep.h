inline float ease(float t) {
    return t * t * (3.0f - 2.0f * t);
}
